/* The tuning database as a whole; the db_ methods are here too. */
#ifndef CKD_DAEMON_DATABASE_H
#define CKD_DAEMON_DATABASE_H

/* Adds the starting records that were timed on this model of device with this build's kernels. Blocks. */
void database_seed(void);

#endif
