use std::net::TcpStream;
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value as Json, json};

use super::caller::{Caller, exchange, get};
use super::scattered;
use crate::harness::{Cluster, eventually, refused, words};

#[tokio::test]
async fn each_endpoint_takes_a_token_of_its_role() {
    let cluster = Cluster::start(3);
    scattered(&cluster, 100).await;
    let callers = ["reader", "writer", "admin"]
        .map(|role| Caller::new(&cluster, &format!("--role {role} --name a-{role}")));
    let stranger = Caller { url: callers[0].url.clone(), token: format!("{}0", callers[2].token) };
    let mut operations = 0;
    for (path, methods) in callers[0].get("/api")["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let line = format!(
                "{} {}",
                method.to_uppercase(),
                path.replace("{table}", "t").replace("{collectionId}", "t").replace(['{', '}'], "")
            );
            let is_read =
                method == "get" || methods["get"].is_object() && method == "post" || path.ends_with("/get");
            let needed = if path.ends_with("split") { 2 } else { usize::from(!is_read) };
            assert_eq!(stranger.with(&line, &[], "").status, 401, "{line}");
            for (role, caller) in callers.iter().enumerate() {
                let status = caller.with(&line, &[], "").status;
                assert!(
                    (status == 403) == (role < needed) && status < 500 && status != 401,
                    "{line}: {status}"
                );
            }
            operations += 1;
        }
    }
    assert!(operations > 30);
    assert_eq!(get(&stranger.url, "/tables").unwrap().0, 401);

    cluster.run(&words("credentials revoke a-reader"));
    assert_eq!(callers[0].send("GET /tables", &Json::Null).0, 401);
    refused(&cluster, "credentials revoke admin", "only credentials of an admin");
    let brief = Caller::new(&cluster, "--role reader --days 0.00008");
    brief.get("/tables");
    eventually("the token expires", async || brief.with("GET /tables", &[], "").status == 401).await;
    cluster.run(&words("cluster stop"));
    cluster.restart();
    assert_eq!(callers[1].get("/tables/t"), callers[1].get("/tables")["tables"][0]);
}

#[tokio::test]
async fn another_origin_and_a_vast_body_are_refused() {
    let cluster = Cluster::start(1);
    scattered(&cluster, 10).await;
    let (caller, row) =
        (Caller::new(&cluster, "--role admin"), json!([{"id": 99, "lon": 1, "lat": 2}]).to_string());
    for (header, status) in [
        ("Origin: http://example.org", 403),
        ("Origin: http://localhost:1", 403),
        ("Origin: null", 403),
        ("Sec-Fetch-Site: same-site", 403),
        ("Content-Length: 16777217", 413),
    ] {
        let reply = caller.with("POST /tables/t/rows", &[header], &row);
        assert!(reply.status == status && !reply.head.contains("access-control"), "{header}: {reply:?}");
    }
    assert_eq!(caller.send("GET /tables/t/rows/99", &Json::Null).0, 404);
    let own = caller.with(
        "POST /tables/t/rows",
        &["Origin: http://localhost", "Sec-Fetch-Site: same-origin"],
        &row,
    );
    assert!(own.status == 200 && own.head.contains("nosniff") && own.head.contains("default-src 'self'"));
    assert_eq!(caller.with("GET /metrics", &["Host: example.org", "Authorization: none"], "").status, 401);
    assert_eq!(caller.with("POST /tables/t/within", &[], &"[".repeat(1 << 20)).status, 400);
}

#[test]
fn with_a_certificate_only_tls_is_spoken() {
    let cluster = Cluster::start(1);
    let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    cluster.run(&words("cluster stop"));
    cluster.write(".ninecell/node-1/own.pem", &(own.cert.pem() + &own.signing_key.serialize_pem()));
    let config = std::fs::read_to_string(cluster.path(".ninecell/node-1/node.toml")).unwrap();
    cluster.write(
        ".ninecell/node-1/node.toml",
        &format!("http_certificate = 'own.pem'\nhttp_key = 'own.pem'\n{config}"),
    );
    cluster.restart();
    let Caller { url, token } = Caller::new(&cluster, "--role reader");
    assert_eq!(get(&url, "/healthz"), None);

    let mut roots = RootCertStore::empty();
    roots.add(own.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "it takes ring, as the gateway does")]
    let config = Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth());
    let ask = |line, headers: &[String]| {
        let session = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
        let socket = TcpStream::connect(url.strip_prefix("https://").unwrap()).unwrap();
        exchange(StreamOwned::new(session, socket), line, headers, "").unwrap()
    };
    let landing = ask("GET /", &[format!("Authorization: Bearer {token}")]);
    assert!(String::from_utf8(landing.body).unwrap().contains("https://localhost/collections"));
    assert_eq!(ask("GET /metrics", &[]).status, 401);
}
