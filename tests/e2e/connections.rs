//! Every way to reach the server and to prove who we are.

use wakeline_services::{Certificates, PgVersion, Postgres};

use crate::harness::*;

const RULES: &str = "hostssl all certified all cert
    hostnossl all encrypted all reject
    hostssl all unencrypted all reject
    host all hashed all md5
    host all cleartext all password";

#[test]
fn each_kind_of_authentication_and_each_sslmode_streams_or_says_what_is_wrong() {
    let certificates = Certificates::generate();
    let postgres = Postgres::builder().version(PgVersion::newest()).tls(&certificates).hba(RULES).start();
    let db = Database::on(&postgres, &Load::table("items", 1));
    for role in ["certified", "encrypted", "unencrypted", "hashed", "cleartext"] {
        let method = if role == "hashed" { "md5" } else { "scram-sha-256" };
        db.run(&format!(
            "SET password_encryption = '{method}'; CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'p@ss w/ord'"
        ));
    }
    let (port, name, (cert, key)) = (postgres.port(), &db.name, certificates.client("certified"));
    let [ca, other_ca, cert, key] =
        [certificates.ca(), certificates.other_ca(), cert, key].map(|path| path.display().to_string());
    let at = |host: &str, role: &str, query: &str| {
        format!("postgres://{role}:p%40ss%20w%2Ford@{host}:{port}/{name}?{query}")
    };
    let url = |role: &str, query: &str| at("127.0.0.1", role, query);
    let service = Service::new("");
    let once = |url: &str| {
        service.configure(&(db.source_at(url, "") + Service::FILE_SINK));
        service.once()
    };

    for url in [
        url("unencrypted", "sslmode=disable"),
        url("encrypted", "sslmode=allow"),
        url("encrypted", ""),
        url("unencrypted", "sslmode=prefer"),
        url("encrypted", "sslmode=require&channel_binding=require"),
        url("encrypted", "channel_binding=disable"),
        url("encrypted", &format!("sslmode=verify-ca&sslrootcert={ca}")),
        at("localhost", "encrypted", &format!("sslmode=verify-full&sslrootcert={ca}&hostaddr=127.0.0.1")),
        url("certified", &format!("sslcert={cert}&sslkey={key}")),
        url("hashed", ""),
        url("cleartext", ""),
        format!(r"host=127.0.0.1 port={port} dbname={name} user=encrypted password=p@ss\ w/ord"),
        format!("host={} port={port} dbname={name} user=postgres", postgres.socket_dir().display()),
    ] {
        println!("{url}");
        db.run("UPDATE items SET n = n + 1");
        once(&url).expect(0);
        service.assert_mirrors(&db, &["items"]);
    }

    for (url, cause) in [
        (url("encrypted", "sslmode=disable"), "pg_hba.conf must admit it"),
        (url("encrypted", &format!("sslmode=verify-ca&sslrootcert={other_ca}")), "not trusted"),
        (url("encrypted", &format!("sslmode=require&sslrootcert={other_ca}")), "not trusted"),
        (url("encrypted", &format!("sslmode=verify-full&sslrootcert={ca}")), "mismatch"),
        (url("encrypted", "sslmode=verify-ca"), "needs `sslrootcert`"),
        (url("certified", "sslmode=require"), "client certificate"),
        (url("hashed", "channel_binding=require"), "channel_binding=require needs"),
        (url("unencrypted", "password=wrong"), "Correct the source's `password`"),
        (POSTGRES.url("postgres") + "?sslmode=require", "does not offer TLS"),
    ] {
        let said = once(&url).expect(1).stderr;
        assert_contains(&said, cause);
        assert!(!said.contains("w/ord") && !said.contains("w%2Ford"), "{said}");
    }
}
