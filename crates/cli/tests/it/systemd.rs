//! Outboard as a service, on cgroup v2. These tests add units and a user, so they are for a throwaway machine.

use std::process::Command;
use std::time::Duration;

use outboard_testkit::Answer;

use crate::test_env::{TestEnv, in_time};

const UNIT: &str = include_str!("../../../../deploy/outboard.service");
const TOKEN: &str = "a-token-for-the-service";

/// What a sandbox has of its memory cap, if a cgroup holds it and if each process has it.
const LOOK: &str = "cat /sys/fs/cgroup/memory.max 2>/dev/null; ulimit -d";
const BY_CGROUP: &str = "67108864\nunlimited\n";
const BY_PROCESS: &str = "65536\n";

#[tokio::test]
#[ignore = "needs systemd on cgroup v2, and changes the machine; run it in scripts/vm/run.sh"]
async fn as_root_a_service_restarts_and_its_sandboxes_keep_their_caps() {
    let may_change = std::env::var_os("OUTBOARD_TEST_THROWAWAY_MACHINE").is_some();
    assert!(may_change, "this adds a user; set OUTBOARD_TEST_THROWAWAY_MACHINE=1 if that is fine");
    sh("id outboard || useradd --system outboard");
    let subgroup = "DelegateSubgroup=";
    for (without, caps, outlives) in [
        (&[][..], BY_CGROUP, true),
        (&[subgroup, "KillMode="], BY_CGROUP, false),
        (&[subgroup], BY_PROCESS, true),
        (&[subgroup, "User="], BY_CGROUP, true),
        (&["Delegate", "User="], BY_CGROUP, true),
    ] {
        let service = Service::start(without).await;
        let made = service.env.run(["sandbox", "create", "--memory", "64M", "--json"]).await;
        let id = made.succeeded().json()["id"].as_str().unwrap().to_owned();
        let exec = async |script: &str| {
            service.env.run(["sandbox", "exec", &id, "--", "sh", "-c", script]).await
        };
        assert_eq!(exec(LOOK).await.stdout, caps, "without {without:?}");
        exec("touch /tmp/this-boot").await.succeeded();

        sh("systemctl daemon-reload; systemctl restart outboard-test");
        service.answers().await;
        assert_eq!(exec(LOOK).await.stdout, caps, "without {without:?}");
        let is_same_boot = exec("test -e /tmp/this-boot").await.code == Some(0);
        assert_eq!(is_same_boot, outlives, "without {without:?}");

        let backend = sh("systemctl show --property=MainPID outboard-test");
        let (code, words) =
            if caps == BY_CGROUP { (137, "`memory_mb`") } else { (1, "MemoryError") };
        exec("python3 -c 'b\"x\" * (200 << 20)'").await.exited(code, words);
        service.env.run(["sandbox", "delete", &id]).await.succeeded();
        assert_eq!(sh("systemctl show --property=MainPID outboard-test"), backend);
    }
}

struct Service {
    env: TestEnv,
}

impl Service {
    /// The unit that we ship, but for the lines that start with any of `without`.
    async fn start(without: &[&str]) -> Self {
        let mut env = TestEnv::new(|_: &_| Answer::text("unused")).await;
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let variables = env.write("variables", format!("OUTBOARD_TOKEN={TOKEN}\n"));
        let unit = UNIT
            .replace("/usr/local/bin/outboard", env!("CARGO_BIN_EXE_outboard"))
            .replace("127.0.0.1:7700", &address.to_string())
            .replace("/etc/outboard.env", variables.to_str().unwrap())
            .replace("Directory=outboard", "Directory=outboard-test")
            .replace("/var/lib/outboard", "/var/lib/outboard-test");
        let kept = unit.lines().filter(|line| !without.iter().any(|start| line.starts_with(start)));
        let unit = kept.collect::<Vec<_>>().join("\n");
        std::fs::write("/run/systemd/system/outboard-test.service", unit).unwrap();
        env.set("OUTBOARD_URL", format!("http://{address}"));
        env.set("OUTBOARD_TOKEN", TOKEN);
        let service = Self { env };
        sh("systemctl daemon-reload; systemctl start outboard-test");
        service.answers().await;
        service
    }

    async fn answers(&self) {
        in_time(async {
            while self.env.run(["sandbox", "list"]).await.code != Some(0) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        })
        .await;
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        sh(
            "systemctl stop outboard-test; rm -r /run/systemd/system/outboard-test.service /var/lib/outboard-test",
        );
    }
}

fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    let is_fine = output.status.success() || std::thread::panicking();
    assert!(is_fine, "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
