//! A hardened, disposable computer for any program.
