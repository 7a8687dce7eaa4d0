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
    let (key, large) = hetzner.with(|project| {
        let large = project.add_snapshot("x86", json!({}));
        project.set_disk_size(large, 80);
        project.deprecate_image("debian-12", jiff::Timestamp::UNIX_EPOCH);
        project.dedicated_core_quota = 2;
        (project.add_ssh_key("laptop"), large)
    });
    for (changes, status, code) in [
        (json!({"ssh_keys": [key.to_string()]}), 404, "not_found"),
        (json!({"image": large.to_string()}), 422, "invalid_input"),
        (json!({"image": "debian-12"}), 422, "invalid_input"),
        (json!({"server_type": "ccx23"}), 403, "resource_limit_exceeded"),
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
    // The budget refills by one a second, so on a slow machine the first of these may pass.
    let burst = futures::future::join_all((0..20).map(|_| call(&hetzner, "GET", "/pricing", Value::Null))).await;
    assert!(burst.iter().any(|(status, _)| *status == 429));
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

#[tokio::test]
async fn a_new_server_lands_in_the_newest_subnet_and_its_reply_does_not_say_so() {
    let (hetzner, _) = Hetzner::start().await.unwrap();
    let (network, firewall) = hetzner.with(|project| {
        (project.add_network("net", "10.0.0.0/16", &["10.0.9.0/24", "10.0.2.0/24"]), project.add_firewall("wall"))
    });
    let (_, reply) = create(&hetzner, json!({"networks": [network], "firewalls": [{"firewall": firewall}]})).await;
    assert_eq!(reply["server"].get("private_net"), None);
    let commands: Vec<_> = reply["next_actions"].items().iter().map(|action| action["command"].text()).collect();
    assert_eq!(commands, ["attach_to_network", "apply_firewall", "start_server"]);
    assert_eq!(hetzner.server("new").unwrap().private_ip().unwrap().to_string(), "10.0.2.1");
}

#[tokio::test]
async fn routes_are_checked_and_change_one_at_a_time() {
    let (hetzner, _) = Hetzner::start().await.unwrap();
    let network = hetzner.with(|project| {
        project.step = Duration::ZERO;
        project.add_network("net", "10.0.0.0/8", &["10.0.1.0/24"])
    });
    let send = async |action: &str, destination: &str, gateway: &str| {
        let route = json!({"destination": destination, "gateway": gateway});
        call(&hetzner, "POST", &format!("/networks/{network}/actions/{action}"), route).await
    };
    for (action, destination, gateway, status) in [
        ("add_route", "10.42.0.0/24", "10.0.1.1", 201),
        ("add_route", "0.0.0.0/0", "10.0.1.2", 201),
        ("add_route", "10.42.1.0/24", "10.0.1.3", 201),
        ("add_route", "10.42.0.0/16", "10.0.1.1", 422),
        ("add_route", "10.0.1.128/25", "10.0.1.1", 422),
        ("add_route", "192.0.2.0/24", "10.0.1.1", 422),
        ("add_route", "10.42.2.0/24", "10.0.0.1", 422),
        ("delete_route", "10.42.0.0/24", "10.0.1.9", 404),
        ("delete_route", "10.42.0.0/24", "10.0.1.1", 201),
    ] {
        let (answered, reply) = send(action, destination, gateway).await;
        assert_eq!(answered, status, "{action} {destination} {gateway}");
        let progress = format!("/actions/{}", reply["action"]["id"]);
        while call(&hetzner, "GET", &progress, Value::Null).await.1["action"]["status"] == "running" {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    let (_, shown) = call(&hetzner, "GET", &format!("/networks/{network}"), Value::Null).await;
    let destinations: Vec<_> = shown["network"]["routes"].items().iter().map(|it| it["destination"].text()).collect();
    assert_eq!(destinations, ["0.0.0.0/0", "10.42.1.0/24"]);

    hetzner.with(|project| project.step = Duration::from_secs(3600));
    assert_eq!(send("add_route", "10.42.2.0/24", "10.0.1.1").await.0, 201);
    assert_eq!(send("add_route", "10.42.3.0/24", "10.0.1.1").await.1["error"]["code"], "conflict");
}
