//! Credentials, monitoring and restarts.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use ninecell_client::{Client, Connection, Error, NodeId, Role};
use ninecell_model::wire::FIRST_NODE_METHOD;
use ninecell_net::{Lane, Network};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use crate::harness::{Cluster, Foreground, eventually, place_of, refused, row, words, world};
use crate::http::caller::get;
use crate::traffic::{fleet, under_traffic};

fn warnings(cluster: &Cluster, options: &str) -> String {
    String::from_utf8(cluster.output(&words(&format!("cluster status {options}"))).stderr).unwrap()
}

#[tokio::test]
async fn each_role_can_do_its_part_and_no_more_until_it_is_revoked() {
    let cluster = Cluster::unattended(3);
    cluster.table("points").await.put(row(1, place_of(1), 0)).await.unwrap();
    cluster.command("region split points --at d").await;
    cluster.table("doomed").await;
    let lines = [
        (Role::Reader, "within points --bbox -180,-90,180,90 --count"),
        (Role::Reader, "sql `SELECT count(*) FROM points`"),
        (Role::Reader, "region list points"),
        (Role::Writer, "put points 2 --lon 0 --lat 0"),
        (Role::Writer, "table create made-by-ROLE"),
        (Role::Admin, "region split points --at u"),
        (Role::Admin, "region merge points --region 1"),
        (Role::Admin, "backup saved"),
        (Role::Admin, "credentials issue more more.toml --role admin"),
        (Role::Admin, "credentials list"),
        (Role::Admin, "placement pause"),
        (Role::Admin, "node join joined --address 127.0.0.1:PORT --no-run"),
        (Role::Admin, "table drop doomed"),
    ];
    let port = std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for role in [Role::Reader, Role::Writer, Role::Admin] {
        cluster.command(&format!("credentials issue my-{role} {role}.toml --role {role}")).await;
        assert_eq!(
            fs::metadata(cluster.path(&format!("{role}.toml"))).unwrap().permissions().mode() & 0o777,
            0o600
        );
        for (needed, line) in lines {
            let line = line.replace("ROLE", &role.to_string()).replace("PORT", &port.to_string());
            let line = format!("{line} --cluster {role}.toml");
            if role >= needed { drop(cluster.command(&line).await) } else { refused(&cluster, &line, "role") }
        }
    }

    // Not even an admin speaks as a node.
    let admin = Connection::load(&cluster.path("admin.toml")).unwrap();
    let network = Network::new(&admin.credentials, [(1, admin.nodes[0].address.clone())]).unwrap();
    for method in FIRST_NODE_METHOD..=u8::MAX {
        let reply = network.call(1, Lane::Quick, vec![method]).await.unwrap();
        assert!(String::from_utf8_lossy(&reply).contains("for nodes only"));
    }

    let open = Client::connect(cluster.path("writer.toml")).unwrap().table("points").await.unwrap();
    assert_eq!(open.within(world()).count().await, Ok(2));
    cluster.command("credentials revoke my-writer").await;
    assert!(matches!(open.within(world()).count().await, Err(Error::Denied(_))));
    assert!(matches!(open.put(row(3, place_of(3), 0)).await, Err(Error::Denied(_))));
    refused(&cluster, "credentials renew --cluster writer.toml", "revoked");

    // A node knows of it after a restart, before it has heard from any other.
    cluster.command("cluster stop").await;
    let _alone = Foreground::start(&cluster.folder().join("node-1/node.toml"));
    let revoked = Client::connect(cluster.path("writer.toml")).unwrap();
    eventually("the node answers", async || cluster.client().ping(NodeId(1)).await.is_ok()).await;
    assert!(matches!(revoked.ping(NodeId(1)).await, Err(Error::Denied(_))));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn certificates_are_renewed_under_load_and_one_that_is_not_is_warned_of_and_then_refused() {
    let cluster = Cluster::unattended(3);
    let (admin, lifetime) = (cluster.client(), Duration::from_secs(9));
    fleet(&admin, 300, 1).await;
    assert!(warnings(&cluster, "").contains("Healthy"));
    under_traffic(&cluster, 300, async {
        cluster.command("placement set --node-lifetime 9").await;
        let [idle, diligent] = [
            admin.issue("idle", Role::Reader, lifetime).await,
            admin.issue("diligent", Role::Reader, lifetime).await,
        ];
        let [idle, diligent] = [idle, diligent].map(|connection| Client::new(&connection.unwrap()).unwrap());
        let mut was_warned = false;
        eventually("the idle client is refused", async || {
            diligent.renew().await.unwrap();
            let said = warnings(&cluster, "");
            assert!(!said.contains("diligent"), "{said}");
            was_warned |= said.contains("client \"idle\" expires at");
            tokio::time::sleep(Duration::from_millis(300)).await;
            matches!(idle.tables().await, Err(Error::Denied(_)))
        })
        .await;
        assert!(was_warned && diligent.tables().await.is_ok());
        eventually("each node is on its third certificate", async || {
            (1..=3).all(|node| cluster.log(node).matches("certificate was renewed").count() >= 3)
        })
        .await;
    })
    .await;

    let before = fs::read(cluster.folder().join("client.toml")).unwrap();
    cluster.command("credentials renew").await;
    assert_ne!(fs::read(cluster.folder().join("client.toml")).unwrap(), before);

    // All expire while the cluster is stopped. The nodes of the meta group can sign their own, and a fourth cannot.
    cluster.command("placement pause").await;
    cluster.command("node add").await;
    cluster.command("cluster stop").await;
    tokio::time::sleep(lifetime).await;
    let _nodes =
        [1, 2, 3].map(|node| Foreground::start(&cluster.folder().join(format!("node-{node}/node.toml"))));
    refused(&cluster, "node run --config .ninecell/node-4/node.toml", "has expired; `ninecell node join`");
    eventually("the three are back", async || cluster.client().tables().await.is_ok()).await;
    cluster.command("node join .ninecell/node-4 --no-run").await;
    cluster.restart();
    let hasty = cluster.client().with_timeout(Duration::from_secs(1));
    assert!(hasty.renew_node(NodeId(1)).await.is_err(), "an admin got the certificate of a running node");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rolling_restart_hands_leaders_over_and_fails_no_request() {
    let cluster = Cluster::start(3);
    let (client, table) = (cluster.client(), fleet(&cluster.client(), 3_000, 10).await);
    table.split_at(1 << 63).await.unwrap();
    let regions = 1 + table.regions().await.unwrap().len();
    under_traffic(&cluster, 3_000, async {
        for node in (1..=3).cycle().take(6).map(NodeId) {
            let status = client.ping(node).await.unwrap();
            let pid = Pid::from_raw(status.pid as i32).unwrap();
            kill_process(pid, Signal::TERM).unwrap();
            while get(status.http.as_ref().unwrap(), "/healthz").is_some() && test_kill_process(pid).is_ok() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            // No election could have ended yet.
            let mut leaders = 0;
            for other in (1..=3).map(NodeId).filter(|&other| other != node) {
                leaders += client.ping(other).await.unwrap().leaders;
            }
            assert_eq!(leaders, regions);
            eventually("it has ended", async || warnings(&cluster, "").contains("is down")).await;
            cluster.command("cluster start").await;
            eventually("it is ready", async || {
                get(status.http.as_ref().unwrap(), "/readyz").is_some_and(|own| own.0 == 200)
            })
            .await;
        }
    })
    .await;
}

#[tokio::test]
async fn status_metrics_readiness_and_logs_tell_what_is_wrong() {
    let cluster = Cluster::unattended(3);
    cluster.command("cluster stop").await;
    for node in 1..=3 {
        let path = cluster.folder().join(format!("node-{node}/node.toml"));
        let config =
            format!("log_format = 'json'\nslow_query_ms = 0\n{}", fs::read_to_string(&path).unwrap());
        fs::write(&path, config).and_then(|()| fs::remove_file(path.with_file_name("node.log"))).unwrap();
    }
    cluster.restart();
    let (client, table) = (cluster.client(), fleet(&cluster.client(), 100, 10).await);
    table.nearest(place_of(1), 3).filter("cargo <> 'a secret'").fetch().await.unwrap();
    let logs: String = (1..=3).map(|node| cluster.log(node)).collect();
    let lines: Vec<serde_json::Value> =
        logs.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let slow = lines.iter().find(|line| line["message"] == "slow query").unwrap();
    assert!(
        slow["table"] == "fleet"
            && slow["kind"] == "nearest"
            && slow["matched"] == 3
            && !logs.contains("secret")
    );

    let http: Vec<_> =
        client.status().await.into_iter().map(|(_, status)| status.unwrap().http.unwrap()).collect();
    assert_eq!(cluster.rows(&["cluster", "status"])[0]["http"], http[0]);
    let sum = |name: &str| -> f64 {
        let pages: String = http.iter().filter_map(|address| Some(get(address, "/metrics")?.1)).collect();
        pages.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok()).sum()
    };
    eventually("all is well", async || {
        sum("ninecell_leaders") == 5.0 && sum("ninecell_replicas_behind") == 0.0
    })
    .await;
    assert_eq!([sum("ninecell_replicas"), sum("ninecell_slow_queries_total")], [15.0, 1.0]);
    assert!(sum("ninecell_request_seconds_count{call=\"Search\"}") >= 1.0);

    cluster.kill(3);
    eventually("status names the regions", async || {
        warnings(&cluster, "").contains("region 1 of table \"fleet\" has 2 of 3 replicas up")
    })
    .await;
    assert_eq!([sum("ninecell_cluster_regions_short"), sum("ninecell_cluster_nodes_down")], [5.0, 1.0]);
    cluster.kill(2);
    eventually("node 1 is not ready", async || get(&http[0], "/readyz").unwrap().0 == 503).await;
    assert_eq!(get(&http[0], "/healthz"), Some((200, "ok\n".into())));
    assert!(warnings(&cluster, "--timeout 1").contains("the meta group does not answer"));
}
