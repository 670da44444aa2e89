//! A process's children and threads, from /proc. PostgreSQL's children leave its process group, so a signal to that
//! group misses them.

use std::fs::{read_dir, read_to_string};

/// The parent must stand still, or it could reap a child, whose id another process could then get.
pub(crate) fn signal_children(parent: u32, signal: i32) -> Vec<u32> {
    let children = ids_in("/proc").filter(|&pid| state_and_parent(pid).is_some_and(|(_, found)| found == parent));
    let children: Vec<u32> = children.collect();
    for &child in &children {
        // SAFETY: kill touches no memory.
        unsafe { libc::kill(child as libc::pid_t, signal) };
    }
    children
}

pub(crate) fn stands_still(pid: u32) -> bool {
    ids_in(&format!("/proc/{pid}/task")).filter_map(state_and_parent).all(|(state, _)| state == 'T')
}

pub(crate) fn has_ended(pid: &u32) -> bool {
    state_and_parent(*pid).is_none_or(|(state, _)| state == 'Z')
}

fn ids_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn state_and_parent(id: u32) -> Option<(char, u32)> {
    let stat = read_to_string(format!("/proc/{id}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}
