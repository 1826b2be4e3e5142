/* What the library needs from the operating system, declared here so that no sysroot is needed. */
#ifndef MG_PLATFORM_H
#define MG_PLATFORM_H

#include <stddef.h>
#include <stdint.h>

void *malloc(size_t size);
void free(void *memory);
int strcmp(const char *left, const char *right);

#ifdef _WIN32

typedef void *mg_thread;
typedef struct {
  void *state;
} mg_lock, mg_signal;
typedef unsigned long mg_thread_result;

unsigned long GetCurrentProcessId(void);
void *CreateThread(void *, size_t, mg_thread_result (*)(void *), void *, unsigned long, void *);
unsigned long WaitForSingleObject(void *, unsigned long);
int CloseHandle(void *);
void InitializeSRWLock(mg_lock *);
void AcquireSRWLockExclusive(mg_lock *);
void ReleaseSRWLockExclusive(mg_lock *);
void InitializeConditionVariable(mg_signal *);
int SleepConditionVariableSRW(mg_signal *, mg_lock *, unsigned long, unsigned long);
void WakeAllConditionVariable(mg_signal *);

#define MG_FOREVER 0xFFFFFFFFul
#define mg_process_id() ((int)GetCurrentProcessId())
#define mg_thread_start(thread, run, data) ((*(thread) = CreateThread(0, 0, run, data, 0, 0)) != 0)
#define mg_lock_init InitializeSRWLock
#define mg_lock_take AcquireSRWLockExclusive
#define mg_lock_release ReleaseSRWLockExclusive
#define mg_signal_init InitializeConditionVariable
#define mg_signal_wait(signal, lock) SleepConditionVariableSRW(signal, lock, MG_FOREVER, 0)
#define mg_signal_all WakeAllConditionVariable
#define mg_signal_free(signal) ((void)(signal))

static inline void mg_thread_join(mg_thread thread) {
  WaitForSingleObject(thread, MG_FOREVER);
  CloseHandle(thread);
}

#else

typedef void *mg_thread;
/* Room for a pthread mutex or condition of bionic, glibc, musl or macOS, whose largest is 64 bytes. */
typedef struct {
  int64_t state[8];
} mg_lock, mg_signal;
typedef void *mg_thread_result;

int getpid(void);
int pthread_create(mg_thread *, const void *, mg_thread_result (*)(void *), void *);
int pthread_join(mg_thread, void **);
int pthread_mutex_init(mg_lock *, const void *);
int pthread_mutex_lock(mg_lock *);
int pthread_mutex_unlock(mg_lock *);
int pthread_cond_init(mg_signal *, const void *);
int pthread_cond_wait(mg_signal *, mg_lock *);
int pthread_cond_broadcast(mg_signal *);
int pthread_cond_destroy(mg_signal *);

#define mg_process_id getpid
#define mg_thread_start(thread, run, data) (pthread_create(thread, 0, run, data) == 0)
#define mg_thread_join(thread) pthread_join(thread, 0)
#define mg_lock_init(lock) pthread_mutex_init(lock, 0)
#define mg_lock_take pthread_mutex_lock
#define mg_lock_release pthread_mutex_unlock
#define mg_signal_init(signal) pthread_cond_init(signal, 0)
#define mg_signal_wait pthread_cond_wait
#define mg_signal_all pthread_cond_broadcast
#define mg_signal_free pthread_cond_destroy

#endif

#endif
