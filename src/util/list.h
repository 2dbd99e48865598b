/* An intrusive doubly linked list. A zeroed list is empty. */
#ifndef MS_UTIL_LIST_H
#define MS_UTIL_LIST_H

#include <stddef.h>

#define MS_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define MS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define MS_MAX(a, b) ((a) > (b) ? (a) : (b))

struct ms_link {
    struct ms_link *next, *prev;
};

struct ms_list {
    struct ms_link *first, *last;
};

static inline void ms_list_append(struct ms_list *list, struct ms_link *link)
{
    link->next = NULL;
    link->prev = list->last;
    *(list->last ? &list->last->next : &list->first) = link;
    list->last = link;
}

static inline void ms_list_remove(struct ms_list *list, struct ms_link *link)
{
    *(link == list->first ? &list->first : &link->prev->next) = link->next;
    *(link->next ? &link->next->prev : &list->last) = link->prev;
}

/* Gives the links, and leaves the list empty. */
static inline struct ms_list ms_list_take(struct ms_list *list)
{
    struct ms_list taken = *list;

    *list = (struct ms_list){0};
    return taken;
}

/* Visits every link; the body may remove the current one. */
// NOLINTBEGIN(bugprone-macro-parentheses): link is the name of a variable that this declares
#define MS_EACH(link, list)                                                                        \
    for (struct ms_link *link = (list)->first, *link##_next;                                       \
         link && (link##_next = link->next, 1); link = link##_next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
