// Shared by every kernel of a sparse product: the stage's place in the matrix, and the writing of a row.

struct Product {
    // The stage's first tile or long row, within its binding.
    first: u32,
    // The row, the entry and the partial sum that the bindings start at. The differences may wrap.
    first_pointer: u32,
    first_entry: u32,
    first_partial: u32,
    first_y: u32,
    alpha: f32,
    beta: f32,
}

@group(0) @binding(0) var<uniform> product: Product;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
// The sum of each tile that is only a part of a row.
@group(0) @binding(2) var<storage, read_write> partials: array<f32>;

fn finish_row(row: u32, sum: f32) {
    var result = product.alpha * sum;
    // With beta = 0, y is not read, so a NaN in it is ignored.
    if product.beta != 0.0 {
        result = fma(product.beta, y[row - product.first_y], result);
    }
    y[row - product.first_y] = result;
}
