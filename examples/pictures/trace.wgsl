// A path tracer for three balls in a room. Each pixel takes samples until its noise is below the tolerance, however
// many that needs. Nothing here is particular to gpuslice.

struct Pixel { sum: vec3f, samples: f32, squares: f32 }

@group(0) @binding(0) var picture: texture_storage_2d<rgba8unorm, write>;
@group(0) @binding(1) var<storage, read_write> pixels: array<Pixel>;
@group(0) @binding(2) var<uniform> tolerance: f32;

struct Hit { distance: f32, normal: vec3f, color: vec3f, is_mirror: bool }

const PI = 3.14159265;
const LAMP = 5.0;
const LAMP_SIDE = 0.9;
const BALLS = array(vec4f(-0.45, -0.6, -0.3, 0.4), vec4f(0.5, -0.7, 0.2, 0.3), vec4f(-0.05, -0.85, 0.55, 0.15));

var<private> seed: u32;

fn random() -> f32 {
    seed = seed * 1664525u + 1013904223u;
    let mixed = (seed ^ (seed >> 15u)) * 0x2c1b3c6du;
    return f32((mixed ^ (mixed >> 13u)) >> 8u) / 16777216.0;
}

// The room is the cube from -1 to 1.
fn nearest_hit(origin: vec3f, direction: vec3f) -> Hit {
    let side = select(vec3f(-1.0), vec3f(1.0), direction >= vec3f());
    let walls = abs(side - origin) / max(abs(direction), vec3f(1e-9));
    var hit = Hit(walls.z, vec3f(0.0, 0.0, -side.z), vec3f(0.7), false);
    if walls.y < hit.distance {
        hit = Hit(walls.y, vec3f(0.0, -side.y, 0.0), vec3f(0.7), false);
    }
    if walls.x < hit.distance {
        let color = select(vec3f(0.7, 0.1, 0.1), vec3f(0.1, 0.7, 0.1), side.x > 0.0);
        hit = Hit(walls.x, vec3f(-side.x, 0.0, 0.0), color, false);
    }
    for (var index = 0; index < 3; index++) {
        let ball = BALLS[index];
        let along = dot(ball.xyz - origin, direction);
        let miss = origin + along * direction - ball.xyz;
        let depth = ball.w * ball.w - dot(miss, miss);
        let distance = along - sqrt(max(depth, 0.0));
        if depth > 0.0 && distance > 1e-3 && distance < hit.distance {
            let normal = normalize(origin + distance * direction - ball.xyz);
            hit = Hit(distance, normal, select(vec3f(0.2, 0.3, 0.8), vec3f(0.9), index == 0), index == 0);
        }
    }
    return hit;
}

// The light that the lamp in the ceiling sends straight to a matte surface, from one random point of it.
fn from_lamp(origin: vec3f, normal: vec3f) -> f32 {
    let way = vec3f(LAMP_SIDE * (random() - 0.5), 1.0, LAMP_SIDE * (random() - 0.5)) - origin;
    let direction = normalize(way);
    let facing = max(dot(direction, normal), 0.0) * direction.y / dot(way, way);
    return select(0.0, LAMP * LAMP_SIDE * LAMP_SIDE * facing / PI, nearest_hit(origin, direction).normal.y == -1.0);
}

// The light along one random path, which ends at the lamp or when a surface absorbs it.
fn trace(place: vec2f) -> vec3f {
    var origin = vec3f(place.x, -place.y, 0.999);
    var direction = normalize(origin - vec3f(0.0, 0.0, 3.5));
    var tint = vec3f(1.0);
    var light = vec3f();
    var can_see_lamp = true;
    loop {
        let hit = nearest_hit(origin, direction);
        origin += hit.distance * direction;
        if origin.y > 0.999 && all(abs(origin.xz) < vec2f(LAMP_SIDE / 2.0)) {
            light += select(0.0, LAMP, can_see_lamp) * tint;
            break;
        }
        can_see_lamp = hit.is_mirror;
        if !hit.is_mirror {
            light += tint * hit.color * from_lamp(origin, hit.normal);
        }
        let survival = max(hit.color.r, max(hit.color.g, hit.color.b));
        if random() > survival {
            break;
        }
        tint *= hit.color / survival;
        let height = 2.0 * random() - 1.0;
        let angle = 2.0 * PI * random();
        let scatter = vec3f(sqrt(1.0 - height * height) * vec2f(cos(angle), sin(angle)), height);
        direction = normalize(select(hit.normal + 0.999 * scatter, reflect(direction, hit.normal), hit.is_mirror));
    }
    return light;
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let size = textureDimensions(picture);
    let at = id.y * size.x + id.x;
    var pixel = pixels[at];
    seed = at * 0x9e3779b9u + u32(pixel.samples) * 0x85ebca6bu;
    // The noise is about sqrt(squares) / samples. The 1 keeps a pixel going that has met no light yet.
    while sqrt(pixel.squares + 1.0) > tolerance * pixel.samples {
        let place = 2.0 * (vec2f(id.xy) + vec2f(random(), random())) / vec2f(size) - 1.0;
        let light = min(trace(place), vec3f(1.0));
        pixel = Pixel(pixel.sum + light, pixel.samples + 1.0, pixel.squares + dot(light, light) / 3.0);
    }
    pixels[at] = pixel;
    textureStore(picture, id.xy, vec4f(sqrt(pixel.sum / pixel.samples), 1.0));
}
