//! `sandboxrun mcp`: the MCP tools, over standard input and output.

mod arguments;
mod calls;
mod edit;
mod files;
mod history;
mod listing;
mod page;
pub mod pictures;
mod reply;
mod request;
mod stdio;
mod tools;
mod workspace;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use rmcp::model::{
    CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorData, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ProtocolVersion, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{RoleServer, ServerHandler, ServiceExt};
use sandboxrun_api::text::excerpt;
use sandboxrun_client::{Folder, Target};
use tokio::time::{Instant, interval_at, timeout};
use tokio_util::sync::CancellationToken;

use self::calls::Calls;
use self::tools::Tools;
use self::workspace::Conversation;

/// Limit: The seconds after which an MCP call answers even if its run goes on.
const ANSWER_WITHIN: u32 = 50;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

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
    target: Target,
}

/// `interrupted` is called once the cluster is reached, and gives the token that ends the server.
pub async fn run(args: Args, interrupted: impl FnOnce() -> std::io::Result<CancellationToken>) -> Result<()> {
    let root = args.root.as_deref().map(Folder::open).transpose()?;
    let out = args.out.map(|out| Folder::create(&out).and_then(|_| Ok(std::path::absolute(out)?))).transpose()?;
    let (session, patience) = (args.target.client().await?, Duration::from_secs(args.answer_within.into()));
    let tools = Arc::new(Tools {
        session,
        policy: args.policy,
        root,
        out,
        patience,
        conversation: Conversation::Lasting(tokio::sync::OnceCell::new_with(args.workspace)),
        calls: Some(Calls::default()),
        closing: CancellationToken::new(),
        cancels_abandoned_run: true,
    });
    let (transport, stop) = (stdio::Stdio::new(tokio::io::stdin(), tokio::io::stdout()), interrupted()?);
    let served =
        async { anyhow::Ok(Server(tools.clone()).serve_with_ct(transport, stop).await?.waiting().await?) }.await;
    if let Some(calls) = &tools.calls {
        calls.cancel_all().await;
    }
    served.map(drop)
}

pub struct Server(Arc<Tools>);

impl Server {
    /// For one request to the HTTP service. It has none of the host's files, and answers at once when it is `closing`.
    pub fn remote(
        session: sandboxrun_client::Client,
        policy: String,
        workspace: Option<String>,
        closing: CancellationToken,
        cancels_abandoned_run: bool,
    ) -> Self {
        let patience = Duration::from_secs(ANSWER_WITHIN.into());
        let conversation = workspace
            .map_or(Conversation::Stateless, |name| Conversation::Lasting(tokio::sync::OnceCell::new_with(Some(name))));
        Self(Arc::new(Tools {
            session,
            policy,
            conversation,
            root: None,
            out: None,
            patience,
            calls: None,
            closing,
            cancels_abandoned_run,
        }))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sandboxrun", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let offer = timeout(Duration::from_secs(10), self.0.policy_summary()).await.ok().and_then(Result::ok);
        let mut list = ListToolsResult::with_all_items(listing::tools(offer.as_ref(), self.0.calls.is_some()));
        list.tools.extend(
            offer
                .iter()
                .flat_map(|offer| listing::workspace_tools(offer, &self.0.conversation, self.0.calls.is_some())),
        );
        if context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28) {
            (list.ttl_ms, list.cache_scope) = (Some(0), Some(CacheScope::Private));
        }
        Ok(list)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (given, tools, stop) = (request.arguments.unwrap_or_default(), &self.0, &context.ct);
        let call: BoxFuture<'_, Result<CallToolResult>> = match &*request.name {
            "run_code" => Box::pin(async { tools.run_code(arguments::parse(given)?, stop).await }),
            "wait_for_run" => Box::pin(async { Box::pin(tools.wait_for_run(arguments::parse(given)?, stop)).await }),
            "cancel_run" => Box::pin(async { Box::pin(tools.cancel_run(arguments::parse(given)?, stop)).await }),
            "list_runtimes" => {
                Box::pin(async { Ok(CallToolResult::structured(serde_json::json!(tools.policy_summary().await?))) })
            }
            "run_command" => Box::pin(async { tools.run_command(arguments::parse(given)?, stop).await }),
            "run_cell" => Box::pin(async { tools.run_cell(arguments::parse(given)?, stop).await }),
            "read_file" => Box::pin(async { while_wanted(stop, tools.read_file(arguments::parse(given)?)).await }),
            "write_file" => Box::pin(async { tools.write_file(arguments::parse(given)?).await }),
            "edit_file" => Box::pin(async { tools.edit_file(arguments::parse(given)?).await }),
            "list_files" => Box::pin(async { while_wanted(stop, tools.list_files(arguments::parse(given)?)).await }),
            "search_files" => {
                Box::pin(async { while_wanted(stop, tools.search_files(arguments::parse(given)?)).await })
            }
            "diff_files" => Box::pin(async { while_wanted(stop, tools.diff_files(arguments::parse(given)?)).await }),
            "undo" => Box::pin(async { tools.undo(arguments::parse(given)?).await }),
            _ => return Err(ErrorData::invalid_params("there is no such tool; tools/list names them", None)),
        };
        let outcome = tokio::select! {
            outcome = call => outcome,
            never = report_progress(&context) => match never {},
        };
        // A tool's error, not the protocol's, so that the model reads it and can try again.
        let refusal = |error| CallToolResult::error(vec![ContentBlock::text(excerpt(&format!("{error:#}"), 2048))]);
        Ok(outcome.unwrap_or_else(refusal).into())
    }
}

/// A tool that only reads stops when its client does.
async fn while_wanted(
    stop: &CancellationToken,
    call: impl Future<Output = Result<CallToolResult>>,
) -> Result<CallToolResult> {
    stop.run_until_cancelled(call).await.unwrap_or_else(|| Err(anyhow::anyhow!("cancelled")))
}

/// A host that asked for progress restarts its timeout at each notification.
async fn report_progress(context: &RequestContext<RoleServer>) -> std::convert::Infallible {
    let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
    let began = Instant::now();
    let mut ticks = interval_at(began + PROGRESS_EVERY, PROGRESS_EVERY);
    loop {
        ticks.tick().await;
        let mut progress = ProgressNotificationParam::new(token.clone(), began.elapsed().as_secs_f64());
        progress.message = Some("waiting for the run to end".to_owned());
        let _ = context.peer.notify_progress(progress).await;
    }
}
