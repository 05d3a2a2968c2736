//! Names every item, field, variant and method that was public in release 0.1.0, by that release's rustdoc. The check is
//! that this compiles.
#![cfg(feature = "operator")]
#![expect(unused_imports, dead_code, reason = "each is only named")]

use sandboxrun::{api, bucket, catalogue, cli, client, controller, generate, plan, proxy};

macro_rules! items {
    ($($parent:ident)::+: $($name:ident)*) => {{
        use $($parent)::+ as parent;
        $(use parent::$name as _;)*
    }};
}

macro_rules! fields {
    ($type:ty: $($field:tt)*) => {
        let _ = |value: &$type| { $(let _ = &value.$field;)* };
    };
}

macro_rules! members {
    ($type:ty: $($member:ident)*) => { $(let _ = <$type>::$member;)* };
}

fn items() {
    items!(api::crd: all fields);
    items!(api::egress: PROXY_PORT CONTROL_PORT MAX_ENTRIES Egress Rule Range Route SecretKey EgressLimits covers
        Grant Pass Receipt EgressSummary Destination Decision);
    items!(api::egress::Decision: Allowed Denied Failed);
    items!(api::labels: ROLE ROLE_SANDBOX ROLE_CONTROL NETWORK NETWORK_CLOSED NETWORK_PROXY POLICY CLAIM EGRESS);
    items!(api::packages: MAX_PACKAGES MAX_DEPENDENCIES MIRROR FILENAME Packages Package normal_name);
    items!(api::storage: Storage);
    items!(api::text: is_safe clean excerpt fits_spec stored_len stored_json_len);
    items!(api: Amount Approval Budget Ceilings Guardrail Prices is_name Isolation PolicyLimits PolicySpec
        PolicyStatus PoolStatus Runtime SandboxPolicy Scheduling Toleration Ttl Control Phase Reason FromRun InputFile
        Limits Network NetworkMode RunSpec SandboxRun CodeError Condition Kernel OutputFile RunStatus Sandbox Usage
        MAX_SPEC_BYTES MAX_FILES);
    items!(api::Control: NoCredentials NonRoot NoCapabilities NoNewPrivileges ReadOnlyRoot Seccomp NoIpSockets
        NetworkPolicy NodeUnreachable SeparateKernel UserNamespace Landlock ScratchSize);
    items!(api::Phase: Pending Running Succeeded Failed);
    items!(api::Reason: Queued AwaitingApproval Starting Running Completed NonZeroExit Signaled TimedOut OutOfMemory
        InvalidResult Denied Cancelled Revoked StartFailed IsolationFailed SandboxLost);
    items!(api::NetworkMode: None Loopback Proxy);
    items!(api::Kernel: Separate Shared);
    items!(bucket: Content inline pinned Upload Bucket);
    items!(catalogue: Args run);
    items!(cli: command main);
    items!(client: Stream refused_requests Folder host_inputs read_bounded Draft Input Source Offer OfferedLimits
        new_name Target Session explain);
    items!(client::Stream: Stdout Stderr);
    items!(client::Source: Bytes File);
    items!(controller::canary: Args run);
    items!(controller::egress: pass env summary);
    items!(controller::install: run);
    items!(controller::metrics: Metrics ALL);
    items!(controller::result::schema: MAX_RESULT_BYTES TOO_LARGE check_schema check_result answer);
    items!(controller::stored: Upload Stored);
    items!(controller::wheels: Wheels);
    items!(controller: Config run);
    items!(generate: write);
    items!(plan::content: bytes code compile vet);
    items!(plan::egress: grant);
    items!(plan::packages: Wheel resolve);
    items!(plan::script: normalise);
    items!(plan: Ceilings Money Rate Origin Shape Plan plan ttl_seconds);
    items!(proxy: Args run);
}

fn fields() {
    fields!(api::egress::Egress: allow routes limits);
    fields!(api::egress::Rule: host ports private_ranges);
    fields!(api::egress::Range: 0);
    fields!(api::egress::Route: name host port methods path_prefix header scheme secret ca_bundle private_ranges);
    fields!(api::egress::SecretKey: name key);
    fields!(api::egress::EgressLimits: transfer_size connections requests idle_seconds);
    fields!(api::egress::Pass: uid namespace name requester token issued grant);
    fields!(api::egress::Receipt: summary uptime_millis);
    fields!(api::egress::EgressSummary: requests denied sent_bytes received_bytes destinations truncated incomplete);
    fields!(api::egress::Destination: host decision route message requests sent_bytes received_bytes);
    fields!(api::packages::Packages: mirror catalogue);
    fields!(api::packages::Package: name version wheel sha256 dependencies runtimes);
    fields!(api::storage::Storage: bucket endpoint region prefix secret_name max_output_size expires_after_seconds);
    fields!(api::Approval: required expires_after_seconds);
    fields!(api::Budget: window_seconds per_requester total);
    fields!(api::Ceilings: max_concurrent max_runs max_cost);
    fields!(api::Guardrail: pattern message);
    fields!(api::Prices: per_run per_cpu_hour per_gib_hour);
    fields!(api::Isolation: runtime_class_name shared_kernel waive_network_proof proof_timeout_seconds);
    fields!(api::PolicyLimits: default max);
    fields!(api::PolicySpec: isolation runtimes limits network_modes scheduling max_concurrent_runs ttl suspend
        revoked approval prices budget guardrails egress packages storage);
    fields!(api::PolicyStatus: observed_generation conditions pools);
    fields!(api::PoolStatus: runtime proxy wanted ready message);
    fields!(api::Runtime: name image has_supervisor command extension env warm_pods warm_proxy_pods preload
        exec_from_scratch installed);
    fields!(api::SandboxPolicy: metadata spec status);
    fields!(api::Scheduling: node_selector tolerations);
    fields!(api::Toleration: key operator value effect);
    fields!(api::Ttl: default_seconds max_seconds);
    fields!(api::FromRun: name path);
    fields!(api::InputFile: path text base64 sha256 from_run executable);
    fields!(api::Limits: timeout_seconds cpu memory processes scratch_size output_size);
    fields!(api::Network: mode allow);
    fields!(api::RunSpec: runtime code code_base64 command policy_name args stdin stdin_base64 env files outputs
        packages limits network result_schema start_deadline_seconds ttl_seconds_after_finished cancel requester
        approved_by);
    fields!(api::SandboxRun: metadata spec status);
    fields!(api::CodeError: kind message line);
    fields!(api::Condition: kind status reason message last_transition_time observed_generation);
    fields!(api::OutputFile: path size sha256 media_type text base64 key skipped);
    fields!(api::RunStatus: phase reason message exit_code signal stdout stdout_base64 stderr stderr_base64
        stdout_bytes stderr_bytes truncated files result error hints egress sandbox usage approved_at started_at
        finished_at conditions);
    fields!(api::Sandbox: pod pod_uid node warm image image_id kernel controls);
    fields!(api::Usage: queued_millis wall_millis cpu_millis peak_memory_bytes cost);
    fields!(client::Draft: spec code stdin inputs);
    fields!(client::Input: path source executable);
    fields!(client::Offer: runtimes default_limits max_limits network_modes large_files needs_approval);
    fields!(client::OfferedLimits: timeout_seconds cpu memory processes scratch_size output_size);
    fields!(client::Target: namespace context kubeconfig);
    fields!(controller::Config: system_namespace sandbox_namespace identity lease_seconds supervisor_image
        image_pull_policy image_pull_secret cpu_request memory_request node_port reprove_seconds warm_max_age_seconds
        max_queued max_queued_per_namespace status_bytes_per_minute listen);
    fields!(plan::packages::Wheel: name filename mirror sha256);
    fields!(plan::Ceilings: timeout_seconds cpu_millis memory_bytes processes scratch_bytes output_bytes);
    fields!(plan::Money: 0);
    fields!(plan::Origin: name uid generation);
    fields!(plan::Shape: origin runtime isolation scheduling cpu_millis memory_bytes scratch_bytes proxy);
    fields!(plan::Plan: shape ceilings mode grant wheels storage rate budget max_concurrent);
}

fn members() {
    members!(api::egress::Rule: ports);
    members!(api::egress::Route: port);
    members!(api::egress::EgressLimits: transfer_bytes connections requests idle_seconds);
    members!(api::egress::EgressSummary: add merge);
    members!(api::storage::Storage: max_bytes secret lifetime root input_key output_key namespace_of);
    members!(api::Amount: units millis nanos);
    members!(api::PolicySpec: runtime);
    members!(api::Runtime: is_python);
    members!(api::SandboxPolicy: new);
    members!(api::Control: ALL as_str meaning parse);
    members!(api::Phase: is_finished);
    members!(api::Reason: ALL as_str meaning parse phase);
    members!(api::RunSpec: policy);
    members!(api::SandboxRun: new);
    members!(api::RunStatus: known_reason);
    members!(bucket::Upload: holding write finish);
    members!(bucket::Bucket: read write holds delete expire);
    members!(client::Stream: of);
    members!(client::Folder: open create read write);
    members!(client::Input: of_file);
    members!(client::Offer: of);
    members!(client::Target: connect);
    members!(client::Session: fetch save pack outputs_of submit cancel approve new client user policy get);
    members!(controller::stored::Upload: holding write finish);
    members!(controller::stored::Stored: new input output);
    members!(controller::wheels::Wheels: new fetch);
    members!(plan::Ceilings: of_run defaults highest);
    members!(plan::Rate: new cost most);
    members!(plan::Origin: of);
    members!(plan::Shape: new pools);
}

fn generic_members(session: &client::Session, run: api::SandboxRun, stored: controller::stored::Stored) {
    drop(bucket::Bucket::open(&api::storage::Storage::default(), |_| None));
    drop((session.follow(run.clone(), |_| {}), session.finish(run, async {}, |_| {}), session.each_run(|_| Ok(()))));
    drop(stored.expire(Vec::new));
}
