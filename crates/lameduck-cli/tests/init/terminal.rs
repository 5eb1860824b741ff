//! Interactive use, on a pseudo-terminal.

use rustix::process::{Pid, Signal};

use crate::harness::{Init, LAMEDUCK, eventually, status_field};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

fn on_terminal(before: &[&str], script: &str) -> Init {
    let script = format!("eval \"$PRELUDE\"; {script}");
    let words = [&[LAMEDUCK, "init"], before, &["sh", "-c", &script]];
    Init::on_terminal(&words.concat())
}

#[test]
fn the_command_can_read_the_terminal() {
    let mut init = on_terminal(&[], "read -r word </dev/tty; echo \"got $word\"");
    init.type_in("duck\n");
    init.expect("got duck");
    assert_eq!(init.end().status, 0);
}

/// Counts its INTs, and exits with the count on ALRM, whose higher number has it handled last.
const COUNTER: &str = "n=0; trap 'n=$((n + 1)); echo int $n' INT; trap 'exit $n' ALRM; \
    echo ready; idle";

#[test]
fn ctrl_c_arrives_once_and_starts_no_deadline() {
    let mut init = on_terminal(&["--deadline", "1ms", "--"], COUNTER);
    init.expect("ready");
    // Held up, init would send any copy of its own too late for the two to merge.
    init.signal(Signal::STOP);
    init.type_in(CTRL_C);
    init.expect("int 1");
    init.signal(Signal::CONT);
    init.signal(Signal::ALARM);
    assert_eq!(init.end().status, 1);
}

#[test]
fn ctrl_c_reaches_a_command_that_has_left_the_job() {
    let mut init = on_terminal(&["--", "setsid"], COUNTER);
    init.expect("ready");
    init.type_in(CTRL_C);
    init.expect("int 1");
    init.signal(Signal::ALARM);
    assert_eq!(init.end().status, 1);
}

#[test]
fn an_interactive_shell_under_init_has_job_control() {
    let mut init = Init::on_terminal(&[LAMEDUCK, "init", "--", "sh", "-i"]);
    init.type_in("sh -c 'echo job $((1 + 1)); exec sleep 30'\n");
    init.expect("job 2");
    init.type_in(CTRL_C);
    init.type_in("exit $?\n");
    let end = init.end();
    assert_eq!((end.status, end.count("job control")), (130, 0));
}

#[test]
fn ctrl_z_and_fg_work_on_init_as_on_any_job() {
    let mut shell = Init::on_terminal(&["sh", "-i"]);
    shell.type_in("\"$LAMEDUCK\" init -- sh -c 'echo job $((1 + 1)) $$; read -r n; exit $n'\n");
    let line = shell.expect("job 2");
    let pid = Pid::from_raw(line.rsplit(' ').next().unwrap().parse().unwrap()).unwrap();
    shell.type_in(CTRL_Z);
    shell.expect("Stopped");
    // The shell has seen only init stop, and a command that is still reading would take our keys.
    eventually("the command stops too", || {
        status_field(pid, "State").is_some_and(|state| state.starts_with('T'))
    });
    shell.type_in("fg; exit $?\n7\n");
    assert_eq!(shell.end().status, 7);
}
