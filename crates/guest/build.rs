//! Passes this crate's folder to the build script of `outboard-driver`, which compiles and embeds the program.

fn main() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets it for every build script");
    println!("cargo::metadata=source={folder}");
    println!("cargo::rerun-if-changed=build.rs");
}
