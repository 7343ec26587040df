//! A window that stays smooth while a path tracer draws into it, on the window's own device.
//!
//!     cargo run --release --manifest-path examples/pictures/Cargo.toml --example window

use std::time::Duration;

use eframe::egui::{self, Color32, Rect, Sense, pos2, vec2};
use eframe::egui_wgpu::RenderState;
use gpuslice::wgpu30::{AppDevice, Embedded, wgpu};
use gpuslice::{BufferPart, DeviceKind, Engine, Job, Kernel, Outputs};

const CHART_SLICES: usize = 120;

struct Window {
    gpu: Embedded,
    kernel: Kernel,
    texture: wgpu::Texture,
    picture: egui::TextureId,
    job: Job<Outputs, BufferPart>,
    error: Option<gpuslice::Error>,
    budget_ms: f32,
}

fn trace(
    gpu: &Embedded,
    kernel: &Kernel,
    texture: &wgpu::Texture,
) -> gpuslice::Result<Job<Outputs, BufferPart>> {
    let side = texture.width() as usize;
    let chain = gpu
        .engine()
        .chain()
        .texture("picture", &gpu.texture(texture)?)
        .scratch::<[f32; 8]>("pixels", side * side);
    // Each pass needs about twice the samples of the last, so the whole picture appears early and then sharpens.
    let passes = (0..22).map(|pass| kernel.count([side, side]).set("tolerance", 0.7_f32.powi(pass)));
    passes.fold(chain, |chain, pass| chain.stage(pass)).spawn()
}

impl Window {
    fn new(render: &RenderState) -> gpuslice::Result<Self> {
        let RenderState { instance, adapter, device, queue, .. } = render;
        let gpu = Embedded::paced(Engine::builder(), AppDevice::new(instance, adapter, device, queue))?;
        let side = if gpu.engine().device().kind == DeviceKind::Software { 160 } else { 1024 };
        let texture = device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width: side, height: side, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: wgpu::TextureFormat::Rgba8Unorm,
            usage: wgpu::TextureUsages::TEXTURE_BINDING | wgpu::TextureUsages::STORAGE_BINDING,
            view_formats: &[],
        });
        let view = texture.create_view(&Default::default());
        let picture =
            render.renderer.write().register_native_texture(device, &view, wgpu::FilterMode::Linear);
        let kernel = Kernel::new("trace.wgsl", include_str!("trace.wgsl"))?;
        let job = trace(&gpu, &kernel, &texture)?;
        Ok(Self { gpu, kernel, texture, picture, job, error: None, budget_ms: 4.0 })
    }

    fn controls(&mut self, ui: &mut egui::Ui) {
        let (progress, load) = (self.job.progress(), self.gpu.engine().load().remove(0));
        ui.label(&self.gpu.engine().device().name);
        if !progress.ended {
            ui.spinner();
        }
        let left = progress.time_left.map_or(String::new(), |left| format!(", {} s left", left.as_secs()));
        ui.add(
            egui::ProgressBar::new(progress.fraction as f32)
                .text(format!("{:.0}%{left}", 100.0 * progress.fraction)),
        );
        ui.horizontal(|ui| {
            match (progress.ended, progress.paused) {
                (true, _) if ui.button("Start again").clicked() => {
                    match trace(&self.gpu, &self.kernel, &self.texture) {
                        Ok(job) => (self.job, self.error) = (job, None),
                        Err(error) => self.error = Some(error),
                    }
                }
                (false, true) if ui.button("Resume").clicked() => self.job.resume(),
                (false, false) if ui.button("Pause").clicked() => self.job.pause(),
                _ => {}
            }
            if !progress.ended && ui.button("Cancel").clicked() {
                self.job.cancel();
            }
        });
        if let Some(Err(error)) = self.job.try_wait() {
            self.error.get_or_insert(error);
        }
        if let Some(error) = &self.error {
            ui.colored_label(Color32::LIGHT_RED, error.to_string());
        }
        ui.add(egui::Slider::new(&mut self.budget_ms, 1.0..=12.0).text("ms a frame"));
        ui.label(format!("{:.0} frames a second", 1.0 / ui.input(|input| input.stable_dt)));
        ui.label(format!("busy {:.0}%, {} workgroups in flight", 100.0 * load.busy, load.workgroups));
        ui.separator();
        ui.label("The last slices, against the budget:");
        self.chart(ui);
    }

    fn chart(&self, ui: &mut egui::Ui) {
        let (area, _) = ui.allocate_exact_size(vec2(ui.available_width(), 120.0), Sense::hover());
        let height = |ms: f32| area.bottom() - area.height() * (ms / self.budget_ms / 2.0).min(1.0);
        let (slices, width) = (self.job.report().slice_times, area.width() / CHART_SLICES as f32);
        for (age, slice) in slices.iter().rev().take(CHART_SLICES).enumerate() {
            let right = area.right() - age as f32 * width;
            let bar = Rect::from_min_max(
                pos2(right - width, height(slice.as_secs_f32() * 1e3)),
                pos2(right, area.bottom()),
            );
            ui.painter().rect_filled(bar, 0.0, Color32::from_rgb(70, 150, 220));
        }
        ui.painter().hline(area.x_range(), height(self.budget_ms), (1.0, Color32::ORANGE));
    }
}

impl eframe::App for Window {
    fn ui(&mut self, ui: &mut egui::Ui, _: &mut eframe::Frame) {
        self.gpu.frame(Duration::from_secs_f32(self.budget_ms / 1e3));
        egui::Panel::left("controls").exact_size(300.0).show(ui, |ui| self.controls(ui));
        egui::CentralPanel::default().show(ui, |ui| {
            ui.image((self.picture, egui::Vec2::splat(ui.available_size().min_elem())));
        });
        if !self.job.progress().ended {
            ui.ctx().request_repaint();
        }
    }
}

fn main() -> eframe::Result {
    let viewport = egui::ViewportBuilder::default().with_inner_size([800.0, 500.0]);
    let options = eframe::NativeOptions { viewport, ..Default::default() };
    eframe::run_native(
        "gpuslice",
        options,
        Box::new(|context| {
            Ok(Box::new(Window::new(context.wgpu_render_state.as_ref().ok_or("eframe is not using wgpu")?)?))
        }),
    )
}
