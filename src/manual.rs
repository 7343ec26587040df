//! Runs the manual's Rust examples as doctests.

macro_rules! pages {
    ($($name:ident $path:literal),*) => {$(
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    readme "../README.md",
    ecosystem "../docs/ecosystem.md",
    embedding "../docs/embedding.md",
    from_wgpu "../docs/from-wgpu.md",
    jobs "../docs/jobs.md",
    kernels "../docs/kernels.md",
    matching "../docs/matching.md",
    matmul "../docs/matmul.md",
    preprocessors "../docs/preprocessors.md",
    primitives "../docs/primitives.md",
    procedures "../docs/procedures.md",
    recovery "../docs/recovery.md",
    server "../docs/server.md",
    sharing "../docs/sharing.md",
    slicing "../docs/slicing.md",
    spmv "../docs/spmv.md",
    textures "../docs/textures.md"
}
