//! Finds the file that a location is in, and checks that it is the build that wrote the log.

use std::sync::{Arc, OnceLock};

use crate::base::finding::{Code, Finding};
use crate::formats::oops::{Build, Module};
use crate::kernel;
use crate::target::{Binary, Role, Target};

pub(super) struct Builds<'t, 'a> {
    targets: &'t [Target<'a>],
    /// The kernel that the log has named last.
    pub(super) logged: Option<Build>,
    own_number: OnceLock<Option<u32>>,
}

impl<'t, 'a> Builds<'t, 'a> {
    pub(super) fn new(targets: &'t [Target<'a>]) -> Self {
        Self { targets, logged: None, own_number: OnceLock::new() }
    }

    pub(super) fn binary(
        &self,
        module: Option<Module<'_>>,
    ) -> Result<(&'t Target<'a>, Arc<Binary<'a>>), Finding> {
        let name = module.map(|module| module.name);
        let kernel = self.targets.iter().find(|target| target.main.role == Role::Kernel);
        let Some(target) =
            self.targets.iter().find(|target| name.is_some() && target.main.module() == name).or(kernel)
        else {
            let what = name.map_or("the kernel".into(), |name| format!("the module {name}"));
            return Err(Finding::error(Code::NotFound, format!("it is in {what}; name that file too")));
        };
        self.check_release(target)?;
        let binary = target.binaries(name, None)?.swap_remove(0);
        let logged_id = module
            .map_or(self.logged.as_ref().and_then(|build| build.build_id.as_deref()), |module| {
                module.build_id
            });
        let own_id = binary
            .elf
            .as_ref()
            .and_then(|elf| elf.build_id())
            .map(Vec::from)
            .or_else(|| target.live()?.build_id(name));
        let own_id = own_id.map(|id| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
        match logged_id.zip(own_id) {
            // The kernel pads a short id with zeros.
            Some((logged, own)) if !logged.starts_with(&own) => {
                Err(other_build(&binary, "the build id", logged, &own))
            }
            _ => Ok((target, binary)),
        }
    }

    fn check_release(&self, target: &Target<'a>) -> Result<(), Finding> {
        let (Some(logged), main) = (&self.logged, &target.main) else { return Ok(()) };
        if let Some(own) =
            main.release().or(target.profile.release.as_deref()).filter(|own| *own != logged.release)
        {
            return Err(other_build(main, "the release", &logged.release, own));
        }
        let read = || {
            kernel::banners(main.elf.as_ref()?)
                .find_map(|banner| Build::named_in(&format!("Linux version {banner}"))?.number)
        };
        match logged
            .number
            .filter(|_| main.role == Role::Kernel)
            .and_then(|logged| Some((logged, (*self.own_number.get_or_init(read))?)))
        {
            Some((logged, own)) if logged != own => {
                Err(other_build(main, "the build number", &format!("#{logged}"), &format!("#{own}")))
            }
            _ => Ok(()),
        }
    }
}

fn other_build(binary: &Binary<'_>, what: &str, logged: &str, own: &str) -> Finding {
    let message = format!(
        "the log has {what} {logged}, and {} has {own}; name the file of the log's build",
        binary.file_name()
    );
    Finding::error(Code::WrongBuild, message)
}
