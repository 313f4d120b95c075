//! `partywall` with only the commands that check a schema.

fn main() -> std::io::Result<std::process::ExitCode> {
    partywall_checker::main(partywall_checker::Command::run)
}
