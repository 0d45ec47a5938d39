//! The Helm chart, installed on a real API server. Its pods are then run from what that server holds.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::kubernetes::{Kubernetes, NAMESPACE, helm};
use super::{Container, TOKEN, await_answer, await_documents, client, deployed, items, text};
use crate::harness::{Ran, Scratch, Service, wait_for};
use crate::mysql::Db;
use crate::servers::variable;
use crate::topic::Topic;

fn secret(kubernetes: &Kubernetes, name: &str) -> Vec<(String, Vec<u8>)> {
    let secret = kubernetes.get("api/v1", &format!("secrets/{name}"));
    let entries = secret["data"].as_object().unwrap().iter();
    entries.map(|(key, value)| (key.clone(), BASE64_STANDARD.decode(text(value)).unwrap())).collect()
}

/// Does what a node would with a pod's variables and volumes.
fn container(kubernetes: &Kubernetes, pod: &Value) -> Container {
    let spec = &pod["containers"][0];
    let mut container = Container::new(&spec["args"]);
    let variables = |name: &Value| {
        secret(kubernetes, text(name)).into_iter().map(|(key, value)| (key, String::from_utf8(value).unwrap()))
    };
    container.env.extend(items(&spec["envFrom"]).iter().flat_map(|from| variables(&from["secretRef"]["name"])));
    for entry in items(&spec["env"]) {
        let (name, from) = (text(&entry["name"]), &entry["valueFrom"]["secretKeyRef"]);
        if from.is_object() {
            container
                .env
                .push((name.to_owned(), variables(&from["name"]).find(|(key, _)| from["key"] == *key).unwrap().1));
        } else if let Some(value) = entry["value"].as_str() {
            container.env.push((name.to_owned(), value.to_owned()));
        } else {
            assert_eq!(entry["valueFrom"]["fieldRef"]["fieldPath"], "status.podIP");
            container.args.iter_mut().for_each(|arg| *arg = arg.replace(&format!("$({name}):7450"), "127.0.0.1:0"));
        }
    }
    for mount in items(&spec["volumeMounts"]) {
        let volume = items(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
        let volume = volume.unwrap_or(&Value::Null);
        let mut files = volume["secret"]["secretName"].as_str().map_or(Vec::new(), |name| secret(kubernetes, name));
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let map = kubernetes.get("api/v1", &format!("configmaps/{name}"));
            files.extend(map["data"].as_object().unwrap().iter().map(|(key, value)| (key.clone(), text(value).into())));
        }
        container.mount(text(&mount["mountPath"]), files);
    }
    container
}

fn await_probes(pod: &Value, service: &Service) {
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let request = &pod["containers"][0][probe]["httpGet"];
        let url = service.url(&text(&request["scheme"]).to_lowercase()) + text(&request["path"]);
        wait_for(|| client().get(&url).send().unwrap().error_for_status().map_err(|_| service.log()));
    }
}

fn add_secrets(kubernetes: &Kubernetes) {
    let variables =
        |names: &[&str]| names.iter().map(|&name| (name.into(), variable(name).into())).collect::<Map<_, _>>();
    let pem = |name| std::fs::read_to_string(kubernetes.folder.path(name)).unwrap();
    let aws = ["AWS_ENDPOINT_URL", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    for (name, data) in [
        ("access", json!({"AFTERIMAGE_TOKEN": TOKEN, "AFTERIMAGE_PASSWORD": "a-password"})),
        ("store", variables(&aws).into()),
        ("pipeline", variables(&["KAFKA", "MYSQL_URL", "ELASTICSEARCH_URL"]).into()),
        ("tls", json!({"tls.crt": pem("cert.pem"), "tls.key": pem("key.pem")})),
    ] {
        let secret = json!({"metadata": {"name": name}, "stringData": data});
        kubernetes.create(&format!("api/v1/namespaces/{NAMESPACE}/secrets"), &secret);
    }
}

/// MySQL, through the ingest service and a topic, to an index that has the database's name.
fn values(database: &str, topic: &str) -> Value {
    let store = format!("s3://{}/{database}", variable("S3_BUCKET"));
    let kafka = "SET 'kafka.bootstrap.servers' = '${KAFKA}';";
    let on_topic = format!("KAFKA_TOPIC = '{topic}', VALUE_FORMAT = 'DEBEZIUM_JSON'");
    json!({
        "image": "afterimage", "shards": 2, "store": format!("{store}/main"), "env": {"AWS_ALLOW_HTTP": true},
        "secrets": {"access": "access", "store": "store", "pipeline": "pipeline", "tls": "tls"},
        "pipeline": format!(
            "{kafka} SET 'elasticsearch.url' = '${{ELASTICSEARCH_URL}}';
             CREATE TABLE sellers (id INT PRIMARY KEY, name STRING) WITH ({on_topic});
             CREATE SINK search FROM sellers WITH (ELASTICSEARCH_INDEX = '{database}');"
        ),
        "ingest": {"store": format!("{store}/ingest"), "pipeline": format!(
            "{kafka} SET 'mysql.url' = '${{MYSQL_URL}}';
             CREATE TABLE sellers WITH (MYSQL_TABLE = '{database}.sellers');
             CREATE SINK feed FROM sellers WITH ({on_topic});"
        )},
        "executor": {"replicas": 1, "trustNetwork": true},
        "serviceMonitor": {"enabled": true, "labels": {"release": "monitoring"}},
        "join": {"autoscaling": {"bootstrapServers": variable("KAFKA"), "topics": {"sellers": topic}}},
    })
}

#[test]
#[ignore = "needs tests/servers"]
fn the_chart_installs_and_its_pods_carry_a_change_from_mysql_to_queries_and_the_index() {
    let (kubernetes, chart) = (Kubernetes::start(), deployed("helm/afterimage"));
    kubernetes.define("keda.sh", "v1alpha1", "ScaledObject");
    kubernetes.define("monitoring.coreos.com", "v1", "ServiceMonitor");
    add_secrets(&kubernetes);
    let (mut db, topic) = (Db::new(), Topic::new(2));
    db.run(
        "CREATE TABLE sellers (id INT PRIMARY KEY, name TEXT); INSERT INTO sellers VALUES (1, 'Acme'), (2, 'Hanbit')",
    );
    kubernetes.folder.write("values.json", values(&db.name, &topic.name).to_string());
    kubernetes.helm(&["lint", "--strict", &chart, "--values", "values.json"]);
    kubernetes.helm(&["install", "shop", &chart, "--values", "values.json"]);

    let pod = |workload: &str| {
        let mut pod = kubernetes.get("apis/apps/v1", workload)["spec"]["template"].take();
        // A StatefulSet adds its claim as a volume.
        let mut admitted = pod.clone();
        admitted["metadata"]["name"] = "trial".into();
        let volumes = admitted["spec"]["volumes"].as_array_mut().unwrap();
        volumes.retain(|volume| volume["name"] != "state");
        volumes.push(json!({"name": "state", "persistentVolumeClaim": {"claimName": "state"}}));
        kubernetes.create(&format!("api/v1/namespaces/{NAMESPACE}/pods?dryRun=All"), &admitted);
        (container(&kubernetes, &pod["spec"]), pod["spec"].take())
    };
    let scheduler = pod("deployments/shop-scheduler").0;
    let scheduling = scheduler.start();
    let address = scheduling.url("cluster").replace("cluster://", "");
    let workloads = ["statefulsets/shop-ingest", "statefulsets/shop-join", "statefulsets/shop-sink"];
    let mut pods: Vec<_> =
        workloads.into_iter().chain(["deployments/shop-query", "deployments/shop-executor"]).map(pod).collect();
    for (container, _) in &mut pods {
        container.args.iter_mut().for_each(|arg| *arg = arg.replace("shop-scheduler:7450", &address));
    }
    assert!(pods[3..].iter().all(|(container, _)| container.env.iter().all(|(name, _)| name != "MYSQL_URL")));
    let mut running: Vec<_> = pods.iter().map(|(container, _)| container.start()).collect();
    pods[..4].iter().zip(&running).for_each(|((_, pod), service)| await_probes(pod, service));

    db.run("UPDATE sellers SET name = 'Sakura' WHERE id = 2");
    await_answer(&running[3].url("https"), "SELECT max(name) AS name FROM sellers", r#"{"name":"Sakura"}"#);
    await_documents(&db.name, "name:Sakura", 1);
    assert!(running.iter_mut().all(|service| service.stop() == 0));

    kubernetes.helm(&["upgrade", "shop", &chart, "-f", "values.json", "--set", "join.autoscaling.enabled=true"]);
    let scaled = kubernetes.get("apis/keda.sh/v1alpha1", "scaledobjects/shop-join")["spec"].take();
    assert_eq!(scaled["maxReplicaCount"], 2);
    let watched = &scaled["triggers"][0]["metadata"];
    assert!(topic.group_offsets(text(&watched["consumerGroup"]), 2).into_iter().flatten().sum::<i64>() > 0);
}

#[test]
#[ignore = "needs tests/servers"]
fn the_chart_refuses_values_that_would_be_unsafe_or_could_not_work() {
    let (folder, chart) = (Scratch::new(""), deployed("helm/afterimage"));
    let render = |change: &str| {
        let least = "image=afterimage,store=s3://b/main,pipeline=x,secrets.access=access";
        Ran::of(&mut helm(&folder, &["template", &chart, "--set", least, "--set", change]))
    };
    assert!(render("shards=2,join.replicas=2").stdout.contains("--shards=2"));
    for (change, words) in [
        ("secrets.access=", "set secrets.access"),
        ("store=/data", "s3:// URL"),
        ("join.replicas=2", "only one replica"),
        ("executor.replicas=2", "executor.trustNetwork"),
        ("ingest.pipeline=y,ingest.store=s3://b/main/", "a store of its own"),
        ("join.autoscaling.enabled=true", "more than one shard"),
    ] {
        let ran = render(change);
        assert!(ran.status == 1 && ran.stderr.contains(words), "{change}: {}", ran.stderr);
    }
}
