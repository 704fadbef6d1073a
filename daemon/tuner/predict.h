/* How long instances will take, without running them: their cost models, corrected by how those fared on the
 * nearest tuned problems of the same kind. Touches the disk. */
#ifndef CKD_DAEMON_TUNER_PREDICT_H
#define CKD_DAEMON_TUNER_PREDICT_H

#include "daemon/tuner/question.h"

/* Gives one time for each instance. */
void predict_times(const question_t *question, const instance_list_t *list, double *microseconds);

/* Whether so many problems of nearly this size are tuned that one more would teach nothing. */
bool predict_is_well_informed(const question_t *question);

#endif
