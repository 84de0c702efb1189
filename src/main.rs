//! The `fusefold` command. It uses the library's public API and nothing else of it.

mod cli;

fn main() -> std::process::ExitCode {
    // This spares an older PoCL a fault that the library can avoid only by not optimising.
    const METHOD: &str = "POCL_WORK_GROUP_METHOD";
    if std::env::var_os(METHOD).is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(METHOD, "loops") };
    }
    cli::main()
}
