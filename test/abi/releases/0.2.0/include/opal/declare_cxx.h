/* What the macros of <opal/declare.h> need in C++. Nothing here is an interface.
 *
 * C++ wants designated initialisers in the order of the members, and warns of those left out. So
 * each argument of a declaration initialises a struct of its own, and the results are merged. */
#include <opal/declare.h>

#if defined(__cplusplus) && !defined(OPAL_DECLARE_CXX_H)
#define OPAL_DECLARE_CXX_H

extern "C++" {

#ifdef __cpp_exceptions
#include <exception>

static inline opal_status opal_guard_(const opal_calls *one, opal_component *self,
                                      const void *argument, int *priority) {
    try {
        return opal_call_(one, self, argument, priority);
    } catch (const std::exception &thrown) {
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "it threw an exception: %s", thrown.what());
    } catch (const char *thrown) {
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "it threw an exception: %s", thrown);
    } catch (...) {
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "it threw something that is no std::exception");
    }
}
#define OPAL_GUARD_ opal_guard_
#else
#define OPAL_GUARD_ nullptr
#endif

/* One argument. Without a designator it lands in `placed`, and its position says what it is. */
template <typename Placed> struct opal_argument_ {
    Placed placed;
    decltype(opal_calls::init) init;
    decltype(opal_calls::query) query;
    decltype(opal_calls::open) open;
    decltype(opal_calls::close) close;
    decltype(opal_calls::validate) validate;
    decltype(opal_calls::changed) changed;
};

template <typename Call> static constexpr Call opal_first_(Call only) {
    return only;
}

template <typename Call, typename... Rest>
static constexpr Call opal_first_(Call first, Rest... rest) {
    return first ? first : opal_first_(rest...);
}

#define OPAL_ARGUMENT_(call) opal_argument_<decltype(opal_calls::call)>
#define OPAL_PICK_(call, place) \
    opal_first_((place).placed, a.call, b.call, c.call, d.call, e.call, f.call)

static constexpr opal_calls opal_merge_(OPAL_ARGUMENT_(init) a, OPAL_ARGUMENT_(query) b,
                                        OPAL_ARGUMENT_(open) c, OPAL_ARGUMENT_(close) d,
                                        OPAL_ARGUMENT_(validate) e, OPAL_ARGUMENT_(changed) f) {
    return opal_calls{OPAL_PICK_(init, a),  OPAL_PICK_(query, b),    OPAL_PICK_(open, c),
                      OPAL_PICK_(close, d), OPAL_PICK_(validate, e), OPAL_PICK_(changed, f),
                      OPAL_GUARD_};
}
}

#define OPAL_CALLS_(...) OPAL_SIX_CALLS_(__VA_ARGS__, , , , , , )
#define OPAL_SIX_CALLS_(a, b, c, d, e, f, ...) opal_merge_({a}, {b}, {c}, {d}, {e}, {f})

#endif
