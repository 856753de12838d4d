//! What does not depend on the kind, tried on local sandboxes.

mod lifetimes;
mod owners;
mod waking;

use outboard_sandbox::SandboxConfig;
use outboard_sandbox::conformance::{Fixture, Subject, tests};

fn has_disk(fixture: &Fixture, id: &str) -> bool {
    fixture.data_dir().join("sandboxes/local").join(id).exists()
}

tests! { Subject::new(SandboxConfig::local());
    waking {
        callers_share_one_wake_which_outlasts_them,
        calls_that_race_with_idle_sleep_all_run_once,
        provisioning_and_setup_run_until_they_have_succeeded_once,
        a_failed_setup_says_why_and_leaves_nothing,
        setup_is_rejoined_after_a_crash,
        deleting_does_not_wait_for_setup,
        max_awake_seconds_overrides_processes,
        a_result_that_nobody_collects_keeps_it_awake_only_for_a_while,
        a_named_command_that_nobody_awaits_runs_to_its_end,
        at_the_cap_the_longest_idle_sleeps_and_the_rest_queue,
        port_urls_follow_the_template,
    }
    owners {
        a_live_owner_is_left_alone_until_its_sandbox_sleeps,
        an_owner_that_was_replaced_cannot_put_the_sandbox_to_sleep,
        while_the_store_is_unreachable_nothing_starts_and_nothing_stops,
        recovery_finishes_what_a_crash_left_half_done,
        a_sweep_records_as_asleep_only_those_whose_guest_has_ended,
        a_guest_of_another_protocol_is_replaced_and_its_files_are_kept,
        only_unused_sandboxes_expire,
        one_that_had_a_dir_is_adopted_with_its_home_folder,
        a_restored_record_that_is_half_made_temporary_or_expired_destroys_nothing,
        a_replacement_record_reports_the_loss_and_then_works,
        lists_come_in_pages_and_ids_are_never_paths,
    }
    lifetimes {
        an_unused_sandbox_leaves_no_trace_and_bad_input_starts_nothing,
        a_scope_cleans_up_after_an_error_and_a_panic,
        a_failed_clean_up_does_not_hide_the_first_error,
        a_temporary_sandbox_goes_with_its_last_handle_unless_it_is_kept,
        a_temporary_sandbox_is_deleted_although_its_runtime_ends_with_it,
        a_fork_runs_setup_again_if_that_could_write_beyond_the_copy,
        a_pool_hands_out_warm_sandboxes_and_never_a_used_one,
        forking_starts_nothing_for_an_unused_origin_and_needs_no_second_slot,
    }
}
