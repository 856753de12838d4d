use outboard_testkit::{Steps, check_snapshot};

use crate::test_env::TestEnv;

#[tokio::test]
async fn the_help_of_every_command_matches_its_snapshot() {
    let env = TestEnv::new(Steps::new()).await;
    let (mut all, mut commands) = (String::new(), vec![String::new()]);
    while let Some(command) = commands.pop() {
        let help = env.run(command.split_whitespace().chain(["--help"])).await.succeeded().stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
        let names = names.into_iter().rev().filter(|name| *name != "help");
        commands.extend(names.map(|name| format!("{command} {name}")));
        all += &format!("$ outboard{command} --help\n{help}\n");
    }
    assert!(all.contains("$ outboard sessions list --help"));
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../snapshots/help.txt");
    check_snapshot(file, &all).unwrap_or_else(|changes| panic!("{changes}"));
}
