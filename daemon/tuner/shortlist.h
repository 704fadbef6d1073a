/* Compiling is most of a tuning's time, and the winner is nearly always among the few instances that the cost
 * models favour. */
#ifndef CKD_DAEMON_TUNER_SHORTLIST_H
#define CKD_DAEMON_TUNER_SHORTLIST_H

#include "daemon/tuner/question.h"

/* A flag for each instance that a tuning starts with. The caller frees them. */
bool *shortlist_choose(const question_t *question, const instance_list_t *list);

/* Under --shortlist the others get no second chance, and the record is stale. */
bool shortlist_is_final(const question_t *question);

#endif
