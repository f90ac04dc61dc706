fn main() -> std::process::ExitCode {
    terret_cli::main(std::env::args_os()).into()
}
