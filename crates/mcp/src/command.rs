//! `sandboxrun mcp`: the tools over standard input and output.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rmcp::ServiceExt;
use sandboxrun_client::{Folder, LabelOption, Target};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::calls::Calls;
use crate::server::{ANSWER_WITHIN, Server};
use crate::stdio::Stdio;
use crate::tools::{Conversation, Tools};

#[derive(clap::Args)]
pub struct Args {
    /// The SandboxPolicy of every run. The model cannot choose another.
    #[arg(short, long, default_value = "default")]
    policy: String,
    /// The one folder from which the model may send files. Without it, none of this machine's files is read.
    #[arg(long, value_name = "FOLDER")]
    root: Option<PathBuf>,
    /// Saves each run's files in a folder of the run's name under this one.
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// An existing workspace for the workspace tools. Default: a new one, made at their first use.
    #[arg(short, long, value_name = "NAME")]
    workspace: Option<String>,
    /// A call whose run has not ended by then answers with the run's name and state. Hosts give up after 60.
    #[arg(long, value_name = "SECONDS", default_value_t = ANSWER_WITHIN)]
    answer_within: u32,
    #[command(flatten)]
    labels: LabelOption,
    #[command(flatten)]
    target: Target,
}

/// `interrupted` is called once the cluster is reached, and gives the token that ends the server.
pub async fn run(args: Args, interrupted: impl FnOnce() -> std::io::Result<CancellationToken>) -> Result<()> {
    let labels = args.labels.parse()?;
    let root = args.root.as_deref().map(Folder::open).transpose()?;
    let out = args.out.as_deref().map(create_out_folder).transpose()?;
    let tools = Arc::new(Tools {
        client: args.target.client().await?.with_labels(labels),
        policy: args.policy,
        workspace_image: if args.workspace.is_some() { OnceCell::new() } else { OnceCell::from(None) },
        conversation: Conversation::Lasting(OnceCell::new_with(args.workspace)),
        root,
        out,
        answer_within: Duration::from_secs(args.answer_within.into()),
        calls: Some(Calls::default()),
        budget: None,
        closing: CancellationToken::new(),
        cancels_abandoned_run: true,
    });

    let served = serve(Server(tools.clone()), interrupted()?).await;
    if let Some(calls) = &tools.calls {
        calls.cancel_all().await;
    }
    served
}

fn create_out_folder(path: &Path) -> Result<PathBuf> {
    Folder::create(path)?;
    Ok(std::path::absolute(path)?)
}

async fn serve(server: Server, stop: CancellationToken) -> Result<()> {
    let transport = Stdio::new(tokio::io::stdin(), tokio::io::stdout());
    server.serve_with_ct(transport, stop).await?.waiting().await?;
    Ok(())
}
