//! A Bevy app whose sprite is painted by a long job, on Bevy's own device, while a square keeps turning.
//!
//!     cargo run --release --manifest-path examples/bevy/Cargo.toml --example app

use std::time::Duration;

use bevy::asset::RenderAssetUsages;
use bevy::prelude::*;
use bevy::render::extract_resource::{ExtractResource, ExtractResourcePlugin};
use bevy::render::render_asset::RenderAssets;
use bevy::render::render_resource::{TextureFormat, TextureUsages};
use bevy::render::renderer::{RenderAdapter, RenderDevice, RenderInstance, RenderQueue};
use bevy::render::texture::GpuImage;
use bevy::render::{Render, RenderApp, RenderStartup, RenderSystems};
use gpuslice::wgpu30::{AppDevice, Embedded};
use gpuslice::{BufferPart, DeviceKind, Engine, Job, Kernel, Outputs};

const SIDE: u32 = 512;

#[derive(Resource, Clone, ExtractResource)]
#[extract_app(RenderApp)]
struct Picture(Handle<Image>);

/// This is in the render world, which has the textures.
#[derive(Resource)]
struct Compute {
    gpu: Embedded,
    job: Option<Job<Outputs, BufferPart>>,
}

#[derive(Component)]
struct Turning;

fn main() {
    let window = Window { resolution: (SIDE, SIDE).into(), ..default() };
    let mut app = App::new();
    app.add_plugins(DefaultPlugins.set(WindowPlugin { primary_window: Some(window), ..default() }))
        .add_plugins(ExtractResourcePlugin::<Picture>::default())
        .add_systems(Startup, set_up)
        .add_systems(Update, turn);
    app.sub_app_mut(RenderApp)
        .add_systems(RenderStartup, open_engine)
        .add_systems(Render, (start_job, submit).chain().in_set(RenderSystems::Cleanup));
    app.run();
}

fn set_up(mut commands: Commands, mut images: ResMut<Assets<Image>>) {
    let mut image = Image::new_target_texture(SIDE, SIDE, TextureFormat::Rgba8Unorm, None);
    image.asset_usage = RenderAssetUsages::RENDER_WORLD;
    image.texture_descriptor.usage |= TextureUsages::STORAGE_BINDING;
    let image = images.add(image);
    commands.spawn((Camera2d, Msaa::Off));
    commands
        .spawn(Sprite { custom_size: Some(Vec2::splat(SIDE as f32)), ..Sprite::from_image(image.clone()) });
    commands.spawn((
        Turning,
        Sprite::from_color(Color::WHITE, Vec2::splat(24.0)),
        Transform::from_xyz(-230.0, 230.0, 1.0),
    ));
    commands.insert_resource(Picture(image));
}

fn turn(time: Res<Time>, mut square: Single<&mut Transform, With<Turning>>) {
    square.rotate_z(time.delta_secs());
}

fn open_engine(
    mut commands: Commands,
    instance: Res<RenderInstance>,
    adapter: Res<RenderAdapter>,
    device: Res<RenderDevice>,
    queue: Res<RenderQueue>,
) -> Result {
    let handles = AppDevice::new(&instance, &adapter, device.wgpu_device(), &queue);
    commands.insert_resource(Compute { gpu: Embedded::paced(Engine::builder(), handles)?, job: None });
    Ok(())
}

/// Starts the job in the first frame that has the texture.
fn start_job(
    mut compute: ResMut<Compute>,
    picture: Res<Picture>,
    images: Res<RenderAssets<GpuImage>>,
) -> Result {
    let (Compute { gpu, job: job @ None }, Some(image)) = (&mut *compute, images.get(&picture.0)) else {
        return Ok(());
    };
    let most_turns = if gpu.engine().device().kind == DeviceKind::Software { 3_000 } else { 5_000_000 };
    let kernel = Kernel::new("escape.wgsl", include_str!("escape.wgsl"))?;
    let chain =
        gpu.engine().chain().texture("picture", &gpu.texture(&image.texture)?).set("most_turns", most_turns);
    *job = Some(chain.stage(kernel.count([SIDE as usize; 2])).spawn()?);
    Ok(())
}

/// Gives the job 4 ms of the GPU's time, after the frame's own work.
fn submit(compute: Res<Compute>) {
    compute.gpu.frame(Duration::from_millis(4));
}
