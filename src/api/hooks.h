/* Connects the engine to the layers above it. */
#ifndef MS_API_HOOKS_H
#define MS_API_HOOKS_H

#include "engine/engine.h"

extern const struct ms_engine_hooks ms_hooks;

#endif
