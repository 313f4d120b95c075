//! Builds `src/nameless.c` as a shared library, which the crate embeds.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/nameless.c");
    let library = PathBuf::from(std::env::var("OUT_DIR")?).join("nameless.so");
    // Only Linux runs processes under ids that it has no entry for.
    if std::env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(std::fs::write(library, [])?);
    }
    let mut compiler = cc::Build::new().try_get_compiler()?.to_command();
    let flags = ["-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "src/nameless.c", "-o"];
    let status = compiler.args(flags).arg(library).status()?;
    if status.success() {
        Ok(())
    } else {
        Err(format!("cannot compile nameless.c: {status}").into())
    }
}
