//! The Rust blocks of the docs, word for word but for `image()`, between what each needs and what shows that it worked.

use std::time::Duration;

use outboard::sandbox::{self as outboard_sandbox, ExecOutput, Sandbox, SandboxConfig, Sandboxes};
use outboard::tools::{CallOptions, Toolbox};
use outboard::{Agent, Outboard};
use outboard_testkit::{Answer, ModelServer, Steps};
use serde_json::json;

pub(super) type Outcome = Result<(), Box<dyn std::error::Error>>;

fn image() -> String {
    std::env::var(super::rust::IMAGE_VARIABLE).unwrap()
}

#[rustfmt::skip]
pub(super) async fn tools() -> Outcome {
    // docs/library.md
    use outboard::{Agent, Tool};

    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Order {
        /// The number on the receipt.
        id: u32,
    }

    async fn look_up_order(order: Order) -> Result<String, std::io::Error> {
        Ok(format!("Order {} left the depot today.", order.id))
    }

    let tool = Tool::new("look_up_order", "Finds where an order is.", look_up_order).read_only();
    let agent = Agent::default().tool(tool);

    let session = Outboard::open("./other").await?.session(agent).await?;
    println!("{}", session.ask("And order 17?").await?);
    let look_up_order = Tool::new("look_up_order", "Finds it.", look_up_order);

    // README.md
    let outboard = Outboard::open("./data").await?;
    let agent = Agent::new("anthropic/claude-sonnet-5-6").tool(look_up_order);
    println!("{}", outboard.session(agent).await?.ask("Where is order 17?").await?);
    Ok(())
}

#[rustfmt::skip]
pub(super) async fn hooks() -> Outcome {
    use outboard::hooks::Decision;
    use outboard::{Hooks, Outboard};

    let hooks = Hooks::new()
        .before_tool(async |call| match call.input["command"].as_str() {
            Some(command) if command.contains("git push") => Decision::Ask,
            _ => Decision::Allow,
        })
        .after_tool(async |_call, mut result| {
            result.output = result.output.replace("Acme Ltd", "the customer");
            result
        });
    let outboard = Outboard::builder("./data").hooks(hooks).open().await?;

    println!("{}", outboard.session(Agent::default()).await?.ask("Who is our client?").await?);
    outboard.shut_down().await;
    Ok(())
}

#[rustfmt::skip]
pub(super) async fn library() -> Outcome {
    use outboard::{Agent, Outboard};

    #[tokio::main]
    async fn main() -> Result<(), outboard::Error> {
        let outboard = Outboard::open("./data").await?;
        let session = outboard.session(Agent::new("anthropic/claude-sonnet-5-6")).await?;
        println!("{}", session.ask("Which kernel does your sandbox run?").await?);
        outboard.shut_down().await;
        Ok(())
    }

    tokio::task::spawn_blocking(main).await??;
    Ok(())
}

#[rustfmt::skip]
pub(super) async fn client() -> Outcome {
    use outboard_client::{Agent, Client};

    #[tokio::main]
    async fn main() -> Result<(), outboard_client::Error> {
        let client = Client::from_env()?; // OUTBOARD_URL and OUTBOARD_TOKEN
        let session = client.session(Agent::new("anthropic/claude-sonnet-5-6")).await?;
        println!("{}", session.ask("Which kernel does your sandbox run?").await?);

        let sandbox = session.sandbox().await?;
        sandbox.write_file("fruit.txt", "pear\nfig\n").await?;
        println!("{}", sandbox.exec("sort fruit.txt").await?.stdout);
        session.delete().await
    }

    tokio::task::spawn_blocking(main).await??;

    use outboard_client::{Answer, EventKind, Session, Update, WaitingOn};

    async fn run_turn(session: &Session, prompt: &str) -> Result<(), outboard_client::Error> {
        let mut follower = session.follow(session.info().await?.last_seq);
        session.send(prompt).await?;
        loop {
            match follower.next().await? {
                Update::Delta(delta) => print!("{}", delta.text),
                Update::Event(event) => match event.kind {
                    EventKind::ToolWaiting { call, input, on: WaitingOn::Client, .. } => {
                        let result = format!("Order {} left the depot today.", input["id"]);
                        session.answer(&call, Answer::output(result)).await?;
                    }
                    EventKind::TurnEnded { .. } => return Ok(()),
                    _ => {}
                },
                _ => {}
            }
        }
    }

    let tool = outboard_client::ClientTool::new("look_up_order", "Finds it.", json!({"type": "object"}));
    let session = Client::from_env()?.session(Agent::default().client_tool(tool)).await?;
    run_turn(&session, "Where is order 17?").await?;
    println!("{:?}", session.events(outboard_client::EventRange::Before(u64::MAX), 2).await?);
    Ok(())
}

#[rustfmt::skip]
pub(super) async fn following() -> Outcome {
    use outboard::{EventKind, Session, Update};

    async fn print_turn(session: &Session) -> Result<(), outboard::Error> {
        let mut follower = session.follow(session.info().await?.last_seq);
        session.send("Run the tests.").await?;
        loop {
            match follower.next().await? {
                Update::Delta(delta) => print!("{}", delta.text),
                Update::Event(event) if matches!(event.kind, EventKind::TurnEnded { .. }) => return Ok(()),
                _ => {}
            }
        }
    }

    let session = Outboard::open("./data").await?.session(Agent::default()).await?;
    print_turn(&session).await?;
    // Live text may be skipped, so what was printed proves nothing.
    println!("\nanswered: {}", session.info().await?.usage.output_tokens > 0);
    Ok(())
}

#[rustfmt::skip]
pub(super) async fn sandboxes() -> Outcome {
    let sandbox = Sandbox::local();
    sandbox.write_file("app/test.sh", "echo $CI in ${PWD##*/}").await?;

    // docs/sandboxes.md
    let server = sandbox.spawn("python3 -m http.server 8000").await?;
    println!("{}", sandbox.port_url(8000).await?);
    server.stop().await?;

    let output = sandbox.exec("sh test.sh").cwd("app").env("CI", "1").timeout(Duration::from_secs(600)).await?;

    println!("{}", output.stdout);
    let (name, input) = ("exec", json!({"command": "echo $((6 * 7))"}));

    // docs/tools.md
    let (tools, sandbox) = (Toolbox::default(), Sandbox::local());
    let definitions = tools.definitions();                                    // send with each request
    let output = tools.call(&sandbox, name, input, CallOptions::new()).await; // for each call the model makes
    // Send back output.text, output.is_error and output.images.

    assert!(definitions.iter().any(|tool| tool.name == name));
    println!("{}", output.text);
    Ok(())
}

/// The table of jobs that a service would keep.
struct Jobs;

impl Jobs {
    async fn start(&self, name: &str, boot: &str) -> Outcome {
        println!("started {name} in {boot}");
        Ok(())
    }

    async fn finish(&self, name: &str, output: &ExecOutput) -> Outcome {
        println!("finished {name}: {}", output.stdout);
        Ok(())
    }
}

#[rustfmt::skip]
pub(super) async fn service() -> Outcome {
    let (config, jobs) = (SandboxConfig::new().setup("echo 'echo migrated' >migrate; chmod +x migrate"), Jobs);

    // docs/sandboxes.md
    let sandboxes = Sandboxes::builder("./data").max_awake(50).build();
    sandboxes.recover().await?; // at start-up: adopt what runs, restore port URLs, log what is unknown
    let sandbox = sandboxes.create(config).await?; // kept; find it again with `get(id)`
    sandboxes.expire().await?; // now and then: `delete_after_seconds`
    sandboxes.detach().await; // at shutdown: leave commands running for the next process

    let sandboxes = Sandboxes::new("./data");
    let sandbox = sandboxes.get(sandbox.id()).await?;

    let awake = sandbox.wake().await?;
    jobs.start("job-17", awake.boot()).await?;
    // After a crash, go on from here with the stored boot: the command is joined, or its result collected.
    let output = sandbox.once("job-17", awake.boot()).exec("./migrate").await?;
    jobs.finish("job-17", &output).await?;
    sandbox.release("job-17");

    Ok(sandbox.delete().await?)
}

#[rustfmt::skip]
pub(super) async fn memory() -> Outcome {
    let sandbox = Sandbox::memory(); // the feature `memory` of outboard-sandbox
    sandbox.write_file("names", "b\na\n").await?;
    assert_eq!(&*sandbox.exec("sort names | head -1").await?.stdout, "a\n");
    Ok(())
}

#[rustfmt::skip]
pub(super) async fn docker() -> Outcome {
    // docs/sandboxes.md
    use outboard_sandbox::Sandbox;

    let sandbox = Sandbox::docker(image()); // starts on first use, and is deleted when dropped
    sandbox.write_file("hello.py", "print('hi')").await?;
    let output = sandbox.exec("python3 hello.py").await?.check()?;
    assert_eq!(output.stdout, "hi\n");

    // docs/docker.md
    let sandbox = Sandbox::docker(image());
    let output = sandbox.exec("python3 -V").await?.check()?;

    println!("{}", output.stdout);
    Ok(())
}

#[rustfmt::skip]
pub(super) async fn kubernetes() -> Outcome {
    let sandbox = Sandbox::kubernetes(image());
    let output = sandbox.exec("python3 -V").await?.check()?;

    println!("{}", output.stdout);
    Ok(())
}

#[rustfmt::skip]
pub(super) async fn stand_in() {
    let script = Steps::new()
        .on("list the files", [Answer::call("exec", json!({"command": "ls"})), Answer::echo()])
        .on("hello", [Answer::text("Hi.").after([Answer::status(429)])]);
    let model = ModelServer::start(script).await;   // or a closure from &Conversation to Answer
    // Run Outboard with model.env(), then:
    model.assert_sound();                           // nothing refused, no reasoning dropped
    assert!(model.rewrites().is_empty());           // each request extended the one before
}
