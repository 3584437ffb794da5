//! Puts the library's remedies in terms of this command's flags.
//!
//! The library never names a flag, because other programs embed it and have flags of their own.

use probeaddr::report::BadQuestion;
use probeaddr::unwind::End;
use probeaddr::{Error, Finding, Remedy};

fn as_flag(remedy: &Remedy) -> String {
    match remedy {
        Remedy::NameDebugFile => "give the debug file with --debug-file".into(),
        Remedy::NameSourceTree => "give its tree with --source".into(),
        Remedy::NameSysroot => "give --sysroot".into(),
        Remedy::DropPidAndName(path) => format!("or drop --pid and name {path}"),
        Remedy::NameArchitecture => "give --arch".into(),
        Remedy::DropArchitecture => "drop --arch".into(),
        Remedy::NameKernel => "name the kernel with --for-kernel".into(),
        Remedy::NameKernelFile => "give --for-kernel FILE".into(),
        Remedy::DropKernel => "drop --for-kernel, or name that kernel".into(),
        Remedy::NameRecordedKernel => {
            "give the recorded kernel's vmlinux or kallsyms with -k".into()
        }
        Remedy::NameTracefs => "or give --tracefs DIR".into(),
        Remedy::AllowInlines => "drop --no-inlines".into(),
        Remedy::UseLocalEntry => "give --entry local to catch them all".into(),
        Remedy::UseDefaultEntry => "drop --entry global to catch them all".into(),
        Remedy::RaiseMaxProbes(needed) => format!("narrow it, or give --max-probes {needed}"),
        Remedy::ListFunctions(None) => "-F lists the functions".into(),
        Remedy::ListFunctions(Some(spec)) => format!("-F {spec} lists them"),
        Remedy::ListLines => "-L lists their lines".into(),
        Remedy::ListMembers(None) => "-V 'struct NAME' lists them".into(),
        Remedy::ListMembers(Some(ty)) => {
            format!("-V '{}' lists its members", ty.replace('\'', r"'\''"))
        }
        Remedy::Explain => "for a place, use --explain".into(),
        Remedy::Install => "--add can, through /proc/self/fd, or name a link to the file".into(),
        Remedy::ListEvents => "--list shows the events".into(),
        Remedy::RemoveEvent(event) => format!("`probeaddr --del {event}` removes it"),
        Remedy::ReadAsRecording => "read it with --unwind".into(),
        Remedy::Trace => "use --trace".into(),
        Remedy::CarryFilter => "use --trace, --add, --format sh or --format json".into(),
        Remedy::DropStacks => "or drop --stack".into(),
        Remedy::LowerDepth => "or give a lower --depth".into(),
        other => other.to_string(),
    }
}

fn joined(cause: &str, remedy: Option<&Remedy>) -> String {
    match remedy {
        Some(remedy) => format!("{cause}; {}", as_flag(remedy)),
        None => cause.into(),
    }
}

/// Returns an error's cause, followed by its remedy.
pub fn of_error(error: &Error) -> String {
    joined(error.cause(), error.remedy())
}

/// Returns a finding's cause, followed by its remedy. It leaves out the code.
pub fn of_finding(finding: &Finding) -> String {
    joined(finding.cause(), finding.remedy.as_ref())
}

/// Returns why a summary cannot be made of a trace's events, followed by what can.
pub fn of_question(problem: &BadQuestion) -> String {
    match problem {
        BadQuestion::NotANumber(field) => {
            format!("{problem}, so it has no sum and no histogram; give `--count-by {field}`")
        }
        _ => problem.to_string(),
    }
}

/// Returns what to do about call chains that end early for this reason.
pub fn of_end(end: End) -> &'static str {
    match end {
        End::MissingFile => "give --sysroot, or unpack what `perf archive` makes into ~/.debug",
        End::WrongBuild => {
            "a file has changed since the recording; give --sysroot with the old one"
        }
        _ => end.remedy(),
    }
}
