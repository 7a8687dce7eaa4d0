//! `muster why`: the plan's reason for one object, the facts behind it, and what would change it.

mod answer;
mod matching_nodes;
mod node;
mod pod;
mod pool;
mod remedies;

use anyhow::Result;

use self::answer::Answer;
use super::{
    console::{self, Format},
    input::{Input, InputFlags},
};

#[derive(clap::Args)]
pub struct Args {
    /// pod/NAME, node/NAME or pool/NAME
    #[arg(value_name = "KIND/NAME", value_parser = subject)]
    subject: (Kind, String),
    /// The pod's namespace [default: whichever has a pod of that name]
    #[arg(short, long)]
    namespace: Option<String>,
    /// How to print the answer
    #[arg(short, long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    output: Format,
    #[command(flatten)]
    input: InputFlags,
}

#[derive(Clone, Copy)]
enum Kind {
    Pod,
    Node,
    Pool,
}

fn subject(text: &str) -> Result<(Kind, String), &'static str> {
    const ADVICE: &str = "write pod/NAME, node/NAME or pool/NAME";
    let (kind, name) = text.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or(ADVICE)?;
    // As `kubectl get -o name` prints them too.
    let kind = match kind.to_lowercase().trim_end_matches(".muster.k3s").trim_end_matches('s') {
        "pod" | "po" => Kind::Pod,
        "node" | "no" | "machine" | "mm" => Kind::Node,
        "pool" | "nodepool" => Kind::Pool,
        _ => return Err(ADVICE),
    };
    Ok((kind, name.into()))
}

pub async fn run(args: Args) -> Result<()> {
    let input = args.input.read().await?;
    if let Input::Files(files) = &input {
        files.warnings.iter().for_each(|warning| console::warn(warning));
    }
    let snapshot = input.snapshot(args.input.now());
    let plan = muster_daemon::plan(&snapshot, 0);
    let mut answer = match &args.subject {
        (Kind::Pod, name) => pod::explain(&snapshot, &plan, &pod::find(&snapshot, args.namespace.as_deref(), name)?),
        (Kind::Node, name) => node::explain(&snapshot, &plan, name)?,
        (Kind::Pool, name) => pool::explain(&snapshot, &plan, name)?,
    };
    answer.warning = input.absent_leader().map(|leader| leader.describe());
    console::show(args.output, &answer, Answer::render)
}
