/* Answers a question without using the device: by name, from the database, or by prediction. It may block on
 * the disk and the compiler. Any thread. */
#ifndef CKD_DAEMON_TUNER_LOOKUP_H
#define CKD_DAEMON_TUNER_LOOKUP_H

#include "daemon/tuner/question.h"

/* There is an answer if `choice` has a program, and an error if `failure` has a status. Otherwise the
 * question must wait for a tuning. */
typedef struct {
    choice_t choice;
    failure_t failure;
    tuning_record_t *record; /* whatever the database had */
    bool missed;             /* the problem should be tuned, now or later */
} lookup_t;

/* Both start from zeros, but for a note. */
void lookup_run(const question_t *question, lookup_t *lookup);
void lookup_predict(const question_t *question, lookup_t *lookup);
void lookup_free(lookup_t *lookup);

/* Starts compiling whatever lookup_run or a tuning would need. */
void lookup_prefetch(const question_t *question);

#endif
