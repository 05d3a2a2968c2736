//! Every example, run as its comments or the manual say. Those under gitops/ and values/ are in [`super::gitops`].

use sandboxrun_e2e::{CliFixture, TestNamespace};

async fn agent(ns: &TestNamespace) -> CliFixture {
    CliFixture::of_agent(ns, "agent", "use", &["default", "gvisor"]).await
}

#[tokio::test]
async fn the_sales_report_hello_the_batch_and_the_tool_give_their_answers() {
    let ns = TestNamespace::new().await;
    let cli = agent(&ns).await;
    assert_eq!(
        cli.sh("sandboxrun run $EXAMPLES/sales/report.py --file $EXAMPLES/sales/sales.csv").ok(),
        "Kettle        7,472.50\nLantern       7,020.00\nHammock       4,718.25\nTotal        19,210.75\n"
    );
    let hello = cli.sh("kubectl create -f $EXAMPLES/hello.yaml >&2 &&
        kubectl wait --for=condition=Finished sandboxrun/hello --timeout=2m >&2 &&
        kubectl get sandboxrun/hello -o jsonpath='{.status.stdout}'");
    assert_eq!(hello.ok(), "Hello from a pod of my own: 42\n");
    assert_eq!(cli.sh("sandboxrun batch $EXAMPLES/batch.jsonl | jq -j .status.stdout").ok(), "5050\nQUIET\némusér\n");
    let answer = cli.sh("PYTHONPATH=$EXAMPLES/../sdk/python/src python -B $EXAMPLES/tool-calling/tool.py").json();
    assert_eq!(answer["untrusted"]["stdout"], "2432902008176640000\n");
}

#[tokio::test]
async fn bash_node_and_c_are_chosen_by_extension_and_run_on_each_kernel() {
    let ns = TestNamespace::new().await;
    let cli = agent(&ns).await;
    for policy in TestNamespace::kernels() {
        for (script, expected) in
            [("sh", "bash: 1 2 3 4 a b\n"), ("js", "node: 1 4 9 16 a b\n"), ("c", "c: 1.414 a b\n")]
        {
            assert_eq!(
                cli.sh(&format!("sandboxrun run -p {policy} $EXAMPLES/runtimes/hello.{script} -- 'a b'")).ok(),
                expected
            );
        }
    }
    cli.sh("sandboxrun run -r c -c 'int main(void) { return missing; }'").ends(1, "undeclared");
}

#[tokio::test]
async fn a_csv_is_cleaned_in_one_run_and_charted_in_the_next() {
    let ns = TestNamespace::new().await;
    let cli = agent(&ns).await;
    cli.sh("python $EXAMPLES/chart/generate.py 10000 > orders.csv").ok();
    let count = |filter| cli.sh(&format!("tail -n +2 orders.csv | {filter} | wc -l")).ok().trim().to_owned();
    let seconds = (120 * sandboxrun_e2e::slowness()).min(600);
    let said = cli.sh(&format!("$EXAMPLES/chart/job orders.csv charts --timeout {seconds}")).ok().replace(',', "");
    assert_eq!(said, format!("kept {} of {} rows\n", count("uniq | grep -v n/a"), count("cat")));
    let picture = cli.read(&format!("charts/{}", cli.sh("ls charts").ok().trim()));
    assert!(picture.starts_with(b"\x89PNG") && picture.len() > 10_000);
}
