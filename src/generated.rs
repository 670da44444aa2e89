//! Keeps the generated parts of the manual in step with the code.

/// Compares the text between a page's two markers of that name. With `WAKELINE_WRITE_DOCS` set it replaces it.
pub fn assert_current(page: &str, name: &str, expected: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page);
    let text = std::fs::read_to_string(&path).unwrap();
    let (begin, end) = (format!("<!-- generated: {name} -->\n"), "<!-- end -->");
    let (before, rest) = text.split_once(&begin).expect(&begin);
    let (found, after) = rest.split_once(end).expect(end);
    if std::env::var_os("WAKELINE_WRITE_DOCS").is_some() {
        std::fs::write(path, [before, &begin, expected, end, after].concat()).unwrap();
    } else {
        assert_eq!(found, expected, "docs/{page} has drifted from the code. Run: make docs");
    }
}
