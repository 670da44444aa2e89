//! Managed services. No provider can be installed, so real servers are given what tells them apart.

use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use wakeline_services::{PgVersion, Postgres};

use crate::harness::*;

#[test]
fn the_password_command_runs_at_each_connect_and_its_output_stays_secret() {
    let db = Database::new(&Load::table("ev", 1));
    db.run(&format!("CREATE ROLE {} LOGIN SUPERUSER PASSWORD 'token-1'", db.name));
    let url = format!("postgres://{0}@127.0.0.1:{1}/{0}", db.name, db.postgres.port());
    let service =
        Service::new(&(db.source_at(&url, "password_command = ['cat', 'the token; $HOME']") + Service::FILE_SINK));
    service.spawn();
    service.wait_for_text("`password_command` failed: it ended with exit status: 1");
    service.sandbox.write("the token; $HOME", "token-1\n");
    service.catch_up(&db);

    db.run(&format!("ALTER ROLE {0} PASSWORD 'token-2'; INSERT INTO ev VALUES (2, 0)", db.name));
    db.run(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{}'", db.name));
    service.wait_for_text("Check what `password_command` prints");
    service.sandbox.write("the token; $HOME", "token-2\n");
    assert_eq!(service.all_events(&db).fold(), db.rows("ev"));
    assert!(!(service.sandbox.log() + &service.get("/config").to_string()).contains("token-"));
}

#[test]
fn oauth_tokens_are_renewed_for_every_client() {
    let ((kafka, certificates), db) = (&*SECURED_KAFKA, Database::new(&Load::table("ev", 1)));
    let service = Service::new(&format!(
        "registry.listen = '127.0.0.1:0'\n{}[sinks.kafka]\ntype = 'kafka'\nbrokers = '{}'\ntopic_prefix = 'oauth'\nencoding = 'avro'\n\
         oauth_token_command = ['cat', 'token']\nproperties.ssl.ca.location = '{}'\nbackpressure.groups = ['oauth']",
        db.source(""),
        kafka.secure_brokers(),
        certificates.ca().display()
    ));
    let issue = |seconds: u64| {
        let (now, encode) = (UNIX_EPOCH.elapsed().unwrap().as_secs(), |text: &str| BASE64_URL_SAFE_NO_PAD.encode(text));
        let claims = format!(r#"{{"sub":"admin","iat":{now},"exp":{}}}"#, now + seconds);
        service.sandbox.write("new", format!("{}.{}.\n", encode(r#"{"alg":"none"}"#), encode(&claims)));
        std::fs::rename(service.path("new"), service.path("token")).unwrap();
        now + seconds
    };
    service.sandbox.write("token", r#"{"access_token":"hunter2"}"#);
    service.spawn();
    service.wait_for_text("must print the token alone");
    service.stop();
    assert!(!service.sandbox.log().contains("hunter2"));

    let expiry = issue(6);
    service.spawn();
    service.wait_for("it has a token", |status| {
        status["sinks"][0]["delivered_events"] == 1 || UNIX_EPOCH.elapsed().unwrap().as_secs() > expiry
    });
    issue(3600);
    service.sandbox.wait_until("the first has expired", PATIENCE, || {
        (UNIX_EPOCH.elapsed().unwrap().as_secs() > expiry).then_some(())
    });
    db.run(&(Load::table("later", 2) + "INSERT INTO ev VALUES (2, 0)"));
    service.sandbox.wait_until("both tables have arrived", PATIENCE, || {
        (kafka.record_count("oauth.public.ev") == 2 && kafka.record_count("oauth.public.later") >= 2).then_some(())
    });
    kafka.commit_for_group("oauth", "oauth.public.ev", 0, 1);
    service.wait_for("the lag is measured", |status| status["sinks"][0]["consumers"][0]["messages"] == 1);
}

#[test]
fn check_gives_the_providers_own_setting() {
    let postgres = Postgres::builder().version(PgVersion::newest()).setting("wal_level", "replica").start();
    let db = Database::on(&postgres, "CREATE ROLE cdc LOGIN PASSWORD 'cdc'");
    let url = format!("postgres://cdc:cdc@127.0.0.1:{}/{}", postgres.port(), db.name);
    let service = Service::new(&(db.source_at(&url, "") + Service::FILE_SINK));
    for (role, setting, right) in [
        ("cloudsqlsuperuser", "flag cloudsql.logical_decoding to on", "ALTER ROLE \"cdc\" LOGIN REPLICATION;"),
        (
            "rds_superuser",
            "rds.logical_replication = 1 in its RDS parameter group",
            "GRANT rds_replication TO \"cdc\";",
        ),
    ] {
        db.run(&format!("CREATE ROLE {role}"));
        let findings = service.cli(&["check", "--config", "wakeline.toml"]).expect(1).stdout;
        assert!(
            findings.contains(setting) && findings.contains(right) && !findings.contains("ALTER SYSTEM"),
            "{findings}"
        );
    }
}
