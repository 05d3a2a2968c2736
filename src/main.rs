fn main() -> std::process::ExitCode {
    sandboxrun::tls::install_provider();
    sandboxrun::cli::main()
}
