//! A real API server, with no node: it checks and keeps objects, and starts nothing.

use std::net::TcpListener;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::{client, output};
use crate::harness::{Scratch, Service, wait_for};
use crate::servers::variable;
use crate::serving::make_certificate;

pub const NAMESPACE: &str = "shop";
const ADMIN_TOKEN: &str = "admin-token";

pub struct Kubernetes {
    _servers: [Service; 2],
    url: String,
    pub folder: Scratch,
}

impl Kubernetes {
    /// Its namespace lets in only pods that meet the `restricted` security standard.
    pub fn start() -> Self {
        let folder = Scratch::new("");
        make_certificate(&folder);
        folder.write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
        let free = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [etcd, peer, api] = free.map(|listener| listener.local_addr().unwrap().port());
        let start = |program: &str, flags: String| {
            let mut command = Command::new(variable(program));
            Service::start(command.args(flags.split_whitespace()).current_dir(folder.path("")), folder.path(program))
        };
        let (etcd, peer) = (format!("http://127.0.0.1:{etcd}"), format!("http://127.0.0.1:{peer}"));
        let servers = [
            start(
                "ETCD",
                format!(
                    "--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}
                     --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
                ),
            ),
            start(
                "KUBE_APISERVER",
                format!(
                    "--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={api}
                     --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 --cert-dir=.
                     --tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv
                     --service-account-issuer=test --service-account-key-file=cert.pem
                     --service-account-signing-key-file=key.pem --authorization-mode=RBAC"
                ),
            ),
        ];
        let url = format!("https://127.0.0.1:{api}");
        wait_for(|| {
            let ready = client().get(format!("{url}/readyz")).bearer_auth(ADMIN_TOKEN).send();
            ready.and_then(|ready| ready.error_for_status()).map_err(|_| servers[1].log())
        });
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": "cert.pem"}}],
            "users": [{"name": "admin", "user": {"token": ADMIN_TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin", "namespace": NAMESPACE}}],
        });
        folder.write("kubeconfig", config.to_string());
        let kubernetes = Self { _servers: servers, url, folder };
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        kubernetes.create("api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE, "labels": labels}}));
        kubernetes
    }

    /// Makes the server take objects of an operator's kind, whatever their fields.
    pub fn define(&self, group: &str, version: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        });
        let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
        self.create("apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
        wait_for(|| self.request(Method::GET, &format!("apis/{group}/{version}"), None));
    }

    #[track_caller]
    pub fn helm(&self, args: &[&str]) -> String {
        output(&mut helm(&self.folder, args))
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) {
        self.request(Method::POST, path, Some(object)).unwrap();
    }

    /// `api` is such as `apis/apps/v1`, and `path` is within the namespace.
    #[track_caller]
    pub fn get(&self, api: &str, path: &str) -> Value {
        self.request(Method::GET, &format!("{api}/namespaces/{NAMESPACE}/{path}"), None).unwrap()
    }

    fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, String> {
        let request = client().request(method, format!("{}/{path}", self.url)).bearer_auth(ADMIN_TOKEN);
        let response = body.into_iter().fold(request, |request, body| request.json(body)).send().unwrap();
        if response.status().is_success() { Ok(response.json().unwrap()) } else { Err(response.text().unwrap()) }
    }
}

/// It knows no cluster but the one whose `kubeconfig` is in the folder.
pub fn helm(folder: &Scratch, args: &[&str]) -> Command {
    let mut command = Command::new(variable("HELM"));
    command.args(args).current_dir(folder.path("")).env_clear();
    command.env("HOME", folder.path("")).env("KUBECONFIG", folder.path("kubeconfig"));
    command
}
