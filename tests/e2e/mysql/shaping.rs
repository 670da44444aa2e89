//! Hidden columns in MySQL and MariaDB, whose tables have no identity but their name.

use super::harness::*;

#[test]
fn a_hidden_column_stays_hidden_through_renames_and_restarts() {
    for server in default_servers() {
        let db = Db::new(
            server,
            "CREATE TABLE people (id int PRIMARY KEY, ssn text, age int); INSERT INTO people VALUES (1, 'SECRET', 1)",
        );
        let config =
            |rules: &str| db.to_file(&format!("compatibility = 'none'\ncolumns.exclude = ['$DB.people.ssn', {rules}]"));
        let service = Service::after_one_run(&config(""));
        for (change, hidden) in [
            ("ALTER TABLE people CHANGE ssn tax_id text FIRST; UPDATE people SET age = 2", "people.tax_id"),
            ("RENAME TABLE people TO clients; UPDATE clients SET age = 3", "clients.tax_id"),
        ] {
            db.run(change);
            for _ in 0..2 {
                assert_contains(&service.once().expect(1).stderr, &format!("{hidden} may be the hidden column"));
            }
            service.configure(&config(&format!("'$DB.people.tax_id', '$DB.{hidden}'")));
            service.once().expect(0);
        }
        assert_eq!(service.events().of("clients").fold(), [r#"{"age":3,"id":1}"#]);
        assert!(!std::fs::read_to_string(service.path("events.jsonl")).unwrap().contains("SECRET"));
    }
}
