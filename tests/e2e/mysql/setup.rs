//! `init`, `check`, logins and TLS.

use wakeline_services::Certificates;

use super::harness::*;
use crate::harness::statements_in;

#[test]
fn init_and_the_statements_that_check_prints_lead_to_a_running_service() {
    for flavor in flavors() {
        let server =
            Mysql::start(flavor, "--binlog-format=MIXED --binlog-row-image=MINIMAL --binlog-expire-logs-seconds=3600");
        let db = Db::new(&server, "CREATE USER new IDENTIFIED BY 'p@ss'; CREATE TABLE crate (id int PRIMARY KEY); INSERT INTO crate VALUES (1);
            CREATE TABLE jar (id int PRIMARY KEY, c int, FOREIGN KEY (c) REFERENCES crate (id) ON DELETE CASCADE)");
        let service = Service::new("");
        let config = service
            .cli(&["init", &format!("mysql://new:p%40ss@127.0.0.1:{}/{}", server.port(), db.name)])
            .expect(0)
            .stdout;
        assert!(!config.contains("%40"), "{config}");
        let variable = format!("${{{}_PASSWORD}}", db.name.to_uppercase());
        service.configure(&config.replace(&variable, "p@ss"));
        assert_contains(&service.once().expect(1).stderr, "binlog_format is MIXED");

        let mut report = service.check();
        for _ in 0..3 {
            statements_in(&report.stdout).into_iter().for_each(|sql| server.run(sql));
            report = service.check();
        }
        let report = report.expect(0).stdout;
        assert_contains(&report, "the binlog is kept for 1.0 hours");
        assert_eq!(
            report.contains("jar has a foreign key with CASCADE"),
            !db.is_mysql() || server.version() < [9, 6],
            "{report}"
        );
        assert_contains(&service.once().expect(0).stdout, r#""afterImage":{"id":1}"#);
    }
}

#[test]
fn check_tells_the_sinks_of_the_keys() {
    for server in default_servers() {
        let db = Db::new(server, "CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE loose (n int)");
        let sink = format!("[sinks.out]\ntype = 'kafka'\nbrokers = '{}'\n", KAFKA.brokers());
        let service = Service::new(&(db.source("") + &sink + "topic_config = { cleanup.policy = 'compact' }"));
        let report = service.check().expect(0).stdout;
        assert!(report.contains("loose has no key") && !report.contains("keyed has no key"), "{report}");
    }
}

#[test]
fn it_logs_in_with_and_without_tls() {
    let certificates = Certificates::generate();
    let [ca, other_ca, cert, key] =
        [certificates.ca(), certificates.other_ca(), certificates.server_cert(), certificates.server_key()]
            .map(|path| path.display().to_string());
    let (client_cert, client_key) = certificates.client("strict");
    for flavor in flavors() {
        let server = Mysql::start(flavor, &format!("--ssl-ca={ca} --ssl-cert={cert} --ssl-key={key}"));
        let db = Db::new(
            &server,
            "CREATE TABLE t (id int PRIMARY KEY); CREATE USER strict IDENTIFIED BY 'secret' REQUIRE X509;
                                   GRANT ALL ON *.* TO strict",
        );
        let attempt = |user: &str, host: &str, parameters: &str, settings: &str| {
            // Empties the server's cache, so that it asks for the password itself.
            db.run("FLUSH PRIVILEGES");
            let url = format!("mariadb://{user}@{host}:{}/{}?{parameters}", server.port(), db.name);
            let outcome =
                Service::new(&format!("[sources.db]\nurl = '{url}'\n{settings}\n{}", Service::FILE_SINK)).check();
            assert!(!outcome.stdout.contains("sesame"), "{}", outcome.stdout);
            outcome
        };
        let (cdc, verified) = ("cdc:open-sesame", format!("sslmode=verify-full&sslrootcert={ca}"));
        attempt(cdc, "127.0.0.1", "sslmode=disable", "").expect(0);
        attempt(cdc, "localhost", &verified, "").expect(0);
        attempt(cdc, "localhost", &format!("socket={}", server.socket().display()), "").expect(0);
        attempt("cdc", "127.0.0.1", "", "password_command = ['echo', 'open-sesame']").expect(0);
        let with_certificate = format!("{verified}&sslcert={}&sslkey={}", client_cert.display(), client_key.display());
        attempt("strict:secret", "localhost", &with_certificate, "").expect(0);
        let refused = [
            ("strict:secret", "localhost", verified.clone(), "Access denied"),
            ("cdc:not-sesame", "localhost", String::new(), "Correct the source's user or password"),
            (cdc, "127.0.0.1", verified.clone(), "certificate is not trusted"),
            (cdc, "localhost", format!("ssl-mode=VERIFY_CA&ssl-ca={other_ca}"), "certificate is not trusted"),
        ];
        for (user, host, parameters, expected) in refused {
            assert_contains(&attempt(user, host, &parameters, "").expect(1).stdout, expected);
        }
        assert_contains(
            &attempt(cdc, "localhost", "", "slot = 'a'").expect(2).stderr,
            "`slot` applies only with a postgres://",
        );
    }
}

#[test]
fn two_readers_of_one_server_leave_each_other_alone() {
    for server in default_servers() {
        let db = Db::new(
            server,
            "CREATE TABLE `a.b ``c``` (id int PRIMARY KEY, `x y` int); INSERT INTO `a.b ``c``` VALUES (1, 1)",
        );
        let services = [(); 2].map(|()| Service::start(&db.to_file("")));
        db.run("SET sql_mode = ANSI_QUOTES; ALTER TABLE \"a.b `c`\" ADD \"q\"\"\" int; INSERT INTO `a.b ``c``` VALUES (2, 2, 2)");
        for service in &services {
            let events = db.catch_up(service);
            assert_eq!(story(&events), ["SNAPSHOT 1", "INSERT 2"]);
            assert_eq!(events.last().unwrap().after()["q\""], 2);
            assert_eq!(service.sandbox.log().matches("streaming").count(), 1);
        }
    }
}
