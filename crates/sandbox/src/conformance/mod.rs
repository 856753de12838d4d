//! The conformance suite: what every kind of sandbox does alike. The built-in kinds pass these same tests.
//!
//! ```ignore
//! use outboard_sandbox::conformance::{Subject, suite};
//!
//! suite!(my_kind, Subject::driver(MY_KIND, MyDriver::new));
//! ```
//!
//! The sandboxes need bash, coreutils, curl, git, and Python 3 with pip. One test forks to the `local` kind.

#![allow(missing_docs, reason = "all but `Subject` and `suite` is hidden")]

#[doc(hidden)]
pub mod commands;
#[doc(hidden)]
pub mod environment;
#[doc(hidden)]
pub mod files;
mod fixture;
#[doc(hidden)]
pub mod network;
#[doc(hidden)]
pub mod processes;
mod records;
#[doc(hidden)]
pub mod recovery;
#[doc(hidden)]
pub mod restores;
#[doc(hidden)]
pub mod shell;

pub use self::fixture::Subject;
#[doc(hidden)]
pub use self::{fixture::*, records::MemoryRecords};
#[doc(inline)]
pub use crate::conformance_suite as suite;
#[doc(hidden)]
pub use crate::conformance_tests as tests;

/// Makes a `#[test]` of each function named.
#[doc(hidden)]
#[macro_export]
macro_rules! conformance_tests {
    ($subject:expr; $($module:path { $($test:ident),* $(,)? })*) => {$($(
        #[test]
        fn $test() {
            use $module as cases;
            $crate::conformance::block_on(async { $subject.run(cases::$test).await });
        }
    )*)*};
}

/// Makes a module of tests with the given name. The [`Subject`] is evaluated anew for each test, and may `.await`.
///
/// A third argument leaves some out: `without_programs` for a kind that is only an interpreter, or `without_restores`
/// for one whose starts are too slow for the two tests of restored and copied stores.
#[doc(hidden)]
#[macro_export]
macro_rules! conformance_suite {
    ($name:ident, $subject:expr) => {
        $crate::conformance::suite!(@module $name, $subject, interpreter programs restores);
    };
    ($name:ident, $subject:expr, without_restores) => {
        $crate::conformance::suite!(@module $name, $subject, interpreter programs);
    };
    ($name:ident, $subject:expr, without_programs) => {
        $crate::conformance::suite!(@module $name, $subject, interpreter);
    };
    (@module $name:ident, $subject:expr, $($group:ident)*) => {
        mod $name {
            #[allow(unused_imports)]
            use super::*;
            $($crate::conformance::suite!(@$group $subject);)*
        }
    };
    (@interpreter $subject:expr) => {
        $crate::conformance::tests! { $subject;
            $crate::conformance::shell {
                a_command_gives_both_outputs_and_its_status,
                command_text_and_output_pass_untouched,
                each_command_has_a_shell_of_its_own,
                input_variables_and_folder_reach_the_command,
                output_is_streamed_as_well_as_kept,
                long_output_keeps_its_start_and_end_and_cuts_no_character,
                a_timeout_ends_the_command_and_not_the_sandbox,
                a_named_operation_runs_once_and_never_on_another_boot,
            }
            $crate::conformance::files {
                awkward_paths_are_just_paths,
                a_big_binary_file_streams_both_ways,
                a_failed_upload_leaves_the_old_file,
                file_errors_are_typed_and_name_the_path,
                files_are_listed_searched_and_edited,
                folders_are_made_and_removed,
                sleep_keeps_the_workspace_and_the_home_folder,
                a_fork_has_its_own_copy_also_on_another_kind,
            }
            $crate::conformance::restores {
                sandboxes_without_records_are_kept_until_they_are_adopted_or_deleted,
            }
        }
    };
    (@programs $subject:expr) => {
        $crate::conformance::tests! { $subject;
            $crate::conformance::files {
                a_path_may_hold_a_newline,
            }
            $crate::conformance::commands {
                a_background_child_neither_holds_up_the_call_nor_dies_of_it,
                a_timeout_ends_every_child_even_one_that_ignores_term,
                no_command_waits_for_a_terminal,
                output_is_bytes_until_the_end,
                endless_output_is_capped_in_the_sandbox,
                output_arrives_while_the_command_runs,
                orphans_leave_no_zombies,
                dropping_a_command_stops_it_and_its_children,
                an_interrupt_returns_the_output_so_far_and_may_come_first,
                a_running_command_keeps_the_sandbox_awake,
            }
            $crate::conformance::environment {
                git_commits_with_a_default_identity_until_a_command_sets_one,
                spilled_output_outlasts_sleep_and_stays_bounded,
                a_sleep_names_the_daemons_and_temporary_files_that_are_lost,
                a_crash_is_reported_at_the_next_start,
                pip_installs_to_the_home_folder_and_to_a_virtual_environment,
            }
            $crate::conformance::processes {
                a_process_takes_input_and_is_followed_to_its_exit,
                a_process_keeps_the_sandbox_awake_and_is_remembered_in_its_sleep,
                sleep_ends_processes_and_says_so,
                a_process_outlives_its_backend_and_the_next_reports_its_exit,
            }
            $crate::conformance::network {
                a_port_carries_plain_tcp_without_any_network,
                a_port_url_outlives_a_restart_and_a_sleep,
                a_port_url_refuses_a_foreign_host,
                an_open_connection_keeps_the_sandbox_awake,
                a_private_address_is_reached_only_if_it_is_allowed_by_name,
                an_allowed_port_of_the_hosts_loopback_is_reached_by_any_program,
                with_all_of_the_hosts_loopback_allowed_the_sandboxs_own_servers_go_first,
            }
            $crate::conformance::recovery {
                a_broken_connection_neither_ends_a_command_nor_repeats_its_output,
                a_command_runs_once_across_backends_and_is_rejoined_before_and_after_its_end,
                a_guest_that_dies_leaves_its_files_and_an_unknown_outcome,
                a_lost_disk_is_reported_once_and_replaced,
            }
        }
    };
    (@restores $subject:expr) => {
        $crate::conformance::tests! { $subject;
            $crate::conformance::restores {
                a_record_from_before_the_first_start_keeps_the_files_made_since,
                a_copy_of_the_store_touches_nothing_until_it_adopts,
            }
        }
    };
}
