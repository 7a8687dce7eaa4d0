use std::time::Duration;

use muster_lab::Json;
use muster_lab::hetzner::{Fault, Hetzner, Reply, Status};
use muster_lab::manifest::merge;
use serde_json::{Value, json};

pub async fn call(hetzner: &Hetzner, method: &str, path: &str, body: Value) -> (u16, Value) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = client.request(method.parse().unwrap(), format!("{}{path}", hetzner.endpoint()));
    let response = request.bearer_auth(hetzner.token()).json(&body).send().await.unwrap();
    assert!(response.headers().contains_key("ratelimit-remaining"));
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}

async fn create(hetzner: &Hetzner, changes: Value) -> (u16, Value) {
    let mut order = json!({"name": "new", "server_type": "cx23", "image": "ubuntu-24.04", "location": "fsn1"});
    merge(&mut order, changes);
    call(hetzner, "POST", "/servers", order).await
}

#[tokio::test]
async fn bad_orders_get_hetzners_errors() {
    let (hetzner, _) = Hetzner::start().await.unwrap();
    let (full, european) = hetzner.with(|project| {
        let full = project.add_network("full", "10.0.0.0/16", &["10.0.0.0/24"]);
        (0..100).for_each(|index| drop(project.add_server(json!({"name": format!("s{index}"), "networks": [full]}))));
        project.set_stock("cx33", "fsn1", 0);
        (full, project.add_network("european", "10.1.0.0/16", &["10.1.0.0/24"]))
    });
    for (changes, status, code) in [
        (json!({"name": "s1"}), 409, "uniqueness_error"),
        (json!({"name": "a_b"}), 422, "invalid_input"),
        (json!({"labels": {"a": "b/c"}}), 422, "invalid_input"),
        (json!({"server_type": "cx11"}), 404, "not_found"),
        (json!({"ssh_keys": ["nobody"]}), 404, "not_found"),
        (json!({"location": "ash"}), 422, "invalid_input"),
        (json!({"server_type": "cax11"}), 422, "invalid_input"),
        (json!({"server_type": "cx33"}), 412, "resource_unavailable"),
        (json!({"networks": [full]}), 403, "resource_limit_exceeded"),
        (json!({"networks": [european], "server_type": "cpx11", "location": "ash"}), 422, "no_subnet_available"),
    ] {
        let (answered, body) = create(&hetzner, changes.clone()).await;
        assert_eq!((answered, body["error"]["code"].text()), (status, code), "{changes}");
    }
    assert_eq!(hetzner.servers().len(), 100);
    assert_eq!(call(&hetzner, "GET", "/datacenters", Value::Null).await.0, 410);

    let (_, last) = call(&hetzner, "GET", "/servers?per_page=500&page=2", Value::Null).await;
    assert_eq!((last["servers"].items().len(), &last["meta"]["pagination"]["next_page"]), (50, &Value::Null));
    hetzner.with(|project| project.budget.leave(0));
    while call(&hetzner, "GET", "/pricing", Value::Null).await.0 != 429 {}
}

#[tokio::test]
async fn faults_can_hide_a_success_and_fail_an_accepted_order() {
    let (hetzner, _) = Hetzner::start().await.unwrap();
    hetzner.inject(|call| match call.body["name"].text() {
        "hidden" => Some(Fault::Misreport(Reply::error(504, "timeout", "request timed out"))),
        "doomed" => Some(Fault::FailAction { command: "start_server", code: "server_error" }),
        _ => None,
    });
    assert_eq!(create(&hetzner, json!({"name": "hidden"})).await.0, 504);
    let (_, doomed) = create(&hetzner, json!({"name": "doomed"})).await;
    let start = format!("/actions/{}", doomed["next_actions"][0]["id"]);
    while call(&hetzner, "GET", &start, Value::Null).await.1["action"]["status"] == "running" {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(
        hetzner.servers().iter().map(|server| server.status).collect::<Vec<_>>(),
        [Status::Running, Status::Off]
    );

    hetzner.set_age("hidden", Duration::from_secs(61 * 60));
    assert!((hetzner.with(|project| project.bill()) - 3.0 * (0.0088 + 0.0008)).abs() < 1e-9);
}
