//! The Compose file, as Compose itself reads it, on the test servers.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{Container, TOKEN, await_answer, await_documents, client, deployed, items, output, text};
use crate::harness::{Ran, Scratch, Service, wait_for};
use crate::mysql::Db;
use crate::servers::variable;

/// It knows no engine and no settings but those in the folder, which has none.
fn compose(folder: &Scratch) -> Command {
    let mut command = Command::new(variable("COMPOSE"));
    command.args(["--file", &deployed("compose/compose.yaml"), "config", "--format", "json"]);
    command.env_clear().env("HOME", folder.path("")).env("AFTERIMAGE_PASSWORD", "a-password");
    command.env("DOCKER_HOST", format!("unix://{}", folder.path("engine").display()));
    command
}

/// With the test servers' addresses, and with `name` in place of the names that others might use on them.
fn container(service: &Value, name: &str) -> Container {
    let mut container = Container::new(&service["command"]);
    for (key, value) in service["environment"].as_object().unwrap() {
        let is_server = !key.starts_with("AFTERIMAGE_");
        container.env.push((key.clone(), if is_server { variable(key) } else { text(value).to_owned() }));
    }
    for volume in items(&service["volumes"]).iter().filter(|volume| volume["type"] == "bind") {
        let (folder, file) = text(&volume["target"]).rsplit_once('/').unwrap();
        let sql = fs::read_to_string(text(&volume["source"])).unwrap();
        let sql = sql.replace("'market.", &format!("'{name}.")).replace("'shop-", &format!("'{name}-"));
        container.mount(folder, [(file.to_owned(), sql.into_bytes())]);
    }
    container
}

fn await_scrape(config: &str, target: &str) {
    let folder = Scratch::new("");
    let config = config.replace("15s", "1s").replace("afterimage:7480", target.trim_start_matches("http://"));
    folder.write("prometheus.yml", config);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new(variable("PROMETHEUS"));
    command.arg(format!("--web.listen-address={address}")).current_dir(folder.path(""));
    let server = Service::start(&mut command, folder.path("log"));
    wait_for(|| {
        let found = client().get(format!("http://{address}/api/v1/query?query=afterimage_table_rows")).send();
        let found = found.and_then(|found| found.text()).ok();
        found.filter(|found| found.contains("catalog")).ok_or_else(|| server.log())
    });
}

#[test]
#[ignore = "needs tests/servers"]
fn the_shop_flows_from_three_kinds_of_source_to_the_index() {
    let folder = Scratch::new("");
    assert!(Ran::of(&mut compose(&folder)).stderr.contains("choose a token"));
    let file: Value = serde_json::from_str(&output(compose(&folder).env("AFTERIMAGE_TOKEN", TOKEN))).unwrap();
    let services = &file["services"];
    for service in services.as_object().unwrap().values() {
        assert!(items(&service["ports"]).iter().all(|port| port["host_ip"] == "127.0.0.1"), "{service}");
        let mut bound = items(&service["volumes"]).iter().filter(|volume| volume["type"] == "bind");
        assert!(bound.all(|volume| Path::new(text(&volume["source"])).exists()), "{service}");
    }

    let mut db = Db::new();
    db.run(&fs::read_to_string(deployed("compose/sellers.sql")).unwrap());
    let containers = ["shop", "afterimage"].map(|service| container(&services[service], &db.name));
    let (_shop, mut afterimage) = (containers[0].start(), containers[1].start());
    let joined = "SELECT count(seller) AS sellers, count(department) AS departments FROM catalog";
    await_answer(&afterimage.url("http"), joined, r#"{"sellers":1000,"departments":1000}"#);
    await_documents(&format!("{}-catalog", db.name), "_exists_:seller AND _exists_:department", 1000);
    await_scrape(text(&file["configs"]["prometheus"]["content"]), &afterimage.url("http"));
    assert_eq!(afterimage.stop(), 0, "{}", afterimage.log());

    let (search, name) = (variable("ELASTICSEARCH_URL"), &db.name);
    for path in [
        format!("{name}-catalog"),
        format!("_data_stream/{name}-changes"),
        format!("_index_template/afterimage-{name}-changes"),
    ] {
        client().delete(format!("{search}/{path}")).send().unwrap();
    }
}
