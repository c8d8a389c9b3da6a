//! The example in `examples/cascade`, run as its readers run it.

use crate::support::*;

#[test]
#[ignore = "needs Python: run scripts/test"]
fn slow_logging_takes_orders_down_with_it_unless_it_is_guarded() {
    let script = format!("{ROOT}/examples/cascade/run.py");
    let arguments = ["-B", &script, "--binary", BINARY, "--seconds", "2"];
    let table = output_of(&mut Folder::new().command(program("python3"), &arguments));
    // Orders, those that succeeded, and the calls that reached the logging service.
    let counts = |config: &str, logging_ms: &str| -> [u32; 3] {
        let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let row = rows.find(|cells| cells.starts_with(&[config, logging_ms])).unwrap_or_else(|| panic!("{table}"));
        [row[3], row[4], row[row.len() - 1]].map(|cell| cell.parse().unwrap())
    };

    for (config, logging_ms) in [("unguarded", "5"), ("guarded", "5"), ("guarded", "500")] {
        let [orders, succeeded, _] = counts(config, logging_ms);
        assert!(orders > 300 && succeeded >= orders * 9 / 10, "{table}");
    }
    let [orders, succeeded, unguarded_calls] = counts("unguarded", "500");
    assert!(succeeded < orders / 4, "{table}");
    assert!(counts("guarded", "500")[2] < unguarded_calls / 4, "{table}");
}
