//! A clean record passes, and each kind of harm in it is found.

use serde_json::{Value, json};

use super::*;
use crate::chaos::record::Limits;
use crate::hetzner::{Call, Hetzner};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn write(second: i64, user: &str, verb: &str, resource: &str, name: &str, body: Value) -> Write {
    let [user, agent, verb, resource, name] = [user, "", verb, resource, name].map(str::to_owned);
    Write { at: at(second), user, agent, verb, resource, name, code: 201, body }
}

fn delete(second: i64, server: &Server) -> Call {
    let path = format!("/servers/{}", server.id);
    Call { at: at(second), method: "DELETE".to_owned(), path, query: vec![], body: Value::Null, status: 200 }
}

/// `old` ran a pod, was drained and was deleted. Then `new` was bought, and runs the next.
async fn clean() -> Record {
    let (hetzner, _) = Hetzner::start().await.unwrap();
    let server = |name: &str, created, deleted: Option<i64>| Server {
        created: at(created),
        deleted: deleted.map(at),
        ..hetzner.with(|project| project.add_server(json!({"name": name, "labels": {"muster.k3s/pool": "general"}})))
    };
    let servers = vec![server("old", 0, Some(10)), server("new", 11, None), server("foreign-twin", 0, None)];
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    Record {
        limits: vec![Limits { pool: "general", max: 1, budget: 5.99 }],
        ledger: vec![delete(10, &servers[0])],
        audit: vec![
            write(1, "scheduler", "create", "pods/binding", "db-1", json!({"target": {"name": "old"}})),
            write(1, "scheduler", "create", "pods/binding", "logs-1", json!({"target": {"name": "old"}})),
            write(8, "system:node:old", "create", "pods/eviction", "db-1", Value::Null),
        ],
        crashes: vec![],
        secrets: vec!["hunter2".to_owned()],
        published: vec![("the log".to_owned(), "ready".to_owned())],
        deployments: vec![json!({"metadata": {"name": "db"}, "spec": {"replicas": 1}})],
        pods: vec![json!({"metadata": {"name": "db-2", "labels": {"app": "db"}}, "status": ready})],
        nodes: vec![json!({"metadata": {"name": "new"}, "status": ready})],
        machines: vec![json!({"metadata": {"name": "new"}})],
        servers,
    }
}

#[tokio::test]
async fn every_invariant_can_fail() {
    use Invariant::*;
    type Spoil = fn(&mut Record);
    let cases: [(Spoil, &[Invariant]); 13] = [
        (|_| {}, &[]),
        (|it| it.servers[1].created = at(9), &[WithinMax, WithinBudget]),
        (|it| it.servers[1].price.monthly = 6.0, &[WithinBudget]),
        (|it| it.audit[1].name = "web-1".to_owned(), &[DrainedFirst]),
        (|it| it.audit[2].code = 429, &[DrainedFirst, BudgetsRespected]),
        (|it| it.audit[2] = write(8, "system:node:old", "delete", "pods", "db-1", Value::Null), &[BudgetsRespected]),
        (|it| it.ledger.push(delete(12, &it.servers[2])), &[ForeignUntouched]),
        (|it| it.audit.push(write(12, SCALER, "patch", "nodes", "foreign-node", Value::Null)), &[ForeignUntouched]),
        (|it| it.published[0].1 += " with hunter2", &[NoSecretShown]),
        (|it| it.crashes.push("the scaler ended with exit status: 1".to_owned()), &[NoCrash]),
        (|it| it.pods[0]["status"] = json!({}), &[EveryPodRuns]),
        (|it| it.machines.clear(), &[OneToOne]),
        (|it| it.nodes.push(json!({"metadata": {"name": "old"}})), &[OneToOne]),
    ];
    let clean = clean().await;
    for (number, (spoil, expected)) in cases.into_iter().enumerate() {
        let mut record = clean.clone();
        spoil(&mut record);
        let found: BTreeSet<_> = [harm(&record), loose_ends(&record)].concat().iter().map(|it| it.invariant).collect();
        assert_eq!(Vec::from_iter(found), expected, "case {number}");
    }
}
