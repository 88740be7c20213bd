use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock is held across an await or a partial update, so what a panic leaves behind is still whole.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
