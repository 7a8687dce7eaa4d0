//! Pools that can never do what they ask for, and reasons that name their rule.

use muster_cases::Case;
use muster_model::Binding;

#[test]
fn a_pool_says_in_its_conditions_what_is_wrong_with_it() {
    for (spec, failing, words) in [
        ("hetzner: {locations: [fns1]}", "NothingOnOffer", "no location fns1 (the nearest is fsn1)"),
        ("hetzner: {serverTypes: [cxx33]}", "NothingOnOffer", "no server type cxx33 (the nearest is c"),
        ("hetzner: {serverTypes: [cx23], locations: [ash]}", "NothingOnOffer", "offers none of cx23 in ash"),
        ("hetzner: {locations: [fsn1, ngb1]}", "", "no location ngb1 (the nearest is nbg1)"),
        ("hetzner: {serverTypes: [cx23, cx34]}", "", "no server type cx34 (the nearest is cx33)"),
        ("min: 1, monthlyBudget: 3", "BudgetTooLow", "a cx23, costs 5.99"),
        ("min: 3, monthlyBudget: 15", "OutOfReach", "at least 17.97"),
        (
            "monthlyBudget: 15, schedules: [{name: a, start: '0 3 1 1 *', duration: 1h, min: 3}]",
            "OutOfReach",
            "3 servers",
        ),
        ("max: 1, spare: {cpu: 20}", "OutOfReach", "20 CPU"),
        ("node: {reserved: {memory: 512}}", "BadAmount", "node.reserved.memory is 512 bytes"),
        ("spare: {memory: 4}", "BadAmount", "spare.memory is 4 bytes"),
        ("min: 2, monthlyBudget: 15, spare: {cpu: 2}, node: {reserved: {memory: 0}}", "", "the pool can buy servers"),
    ] {
        let plan = Case::with_pool(spec).plan();
        let conditions = &plan.statuses["workers"].conditions;
        let shown = conditions.iter().find(|it| it.status == "False");
        assert_eq!(shown.map_or("", |it| &it.reason), failing, "{spec}: {conditions:?}");
        assert!(shown.unwrap_or(&conditions[0]).message.contains(words), "{spec}: {conditions:?}");
    }
}

#[test]
fn a_node_that_stays_for_a_rule_names_that_rule() {
    let own = "labelSelector: {matchLabels: {app: web}}, topologyKey: kubernetes.io/hostname";
    for (rule, words) in [
        (
            format!("affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{own}}}]}}}}"),
            "anti-affinity by kubernetes.io/hostname",
        ),
        (
            format!("topologySpreadConstraints: [{{{own}, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}}]"),
            "maxSkew 1 by kubernetes.io/hostname",
        ),
        (
            "containers: [{name: main, ports: [{containerPort: 80, hostPort: 80}]}]".into(),
            "host port is taken there (80)",
        ),
        ("containers: [{name: main, resources: {requests: {cpu: '1'}}}]".into(), "(1 CPU, 0Mi) fits on no other node"),
    ] {
        let mut case = Case::with_pool("hetzner: {serverTypes: [cx23]}, min: 2");
        case.settle();
        case.pool("workers", "hetzner: {serverTypes: [cx23]}");
        case.pods("web", 2, "100m", &format!("spec: {{{rule}}}"));
        let names = case.machine_names();
        case.cluster.pods.values_mut().zip(names).for_each(|(pod, node)| pod.binding = Binding::Bound(node.into()));
        let plan = case.plan();
        assert!(plan.keep.len() == 2 && plan.keep.iter().all(|it| it.why.detail.contains(words)), "{:?}", plan.keep);
    }
}
