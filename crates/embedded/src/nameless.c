/* Preloaded into initdb, which stops if its uid has no passwd entry. It calls nothing, so it suits any libc. */

#include <pwd.h>
#include <stddef.h>

static struct passwd entry = {
    .pw_name = "postgres", .pw_passwd = "x", .pw_gecos = "", .pw_dir = "/", .pw_shell = "/bin/sh",
};

struct passwd *getpwuid(uid_t uid) {
    entry.pw_uid = uid;
    return &entry;
}

int getpwuid_r(uid_t uid, struct passwd *filled, char *buffer, size_t size, struct passwd **result) {
    (void)buffer;
    (void)size;
    filled->pw_name = entry.pw_name;
    filled->pw_passwd = entry.pw_passwd;
    filled->pw_uid = uid;
    filled->pw_gid = entry.pw_gid;
    filled->pw_gecos = entry.pw_gecos;
    filled->pw_dir = entry.pw_dir;
    filled->pw_shell = entry.pw_shell;
    *result = filled;
    return 0;
}
