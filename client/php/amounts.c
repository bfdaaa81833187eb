/* Usage, money and times, between PHP's values and the library's integers. */
#include "php_slotgate.h"

enum { NANODOLLARS_PER_DOLLAR = 1000000000, DOLLAR_DIGITS_MAX = 9 };

static zend_string *field_names[SLOTGATE_USAGE_FIELDS_MAX];

void amounts_start(void)
{
    const char *name;
    for (int i = 0; (name = slotgate_usage_field(i)); i++)
        field_names[i] = zend_string_init_interned(name, strlen(name), true);
}

/* A field that is missing, or that of a scalar, reads as null. The caller releases `value`. */
static void read_field(zval *holder, int field, zval *value)
{
    zval made = {0}, *found = NULL;
    if (Z_TYPE_P(holder) == IS_ARRAY)
        found = zend_hash_find(Z_ARRVAL_P(holder), field_names[field]);
    else if (Z_TYPE_P(holder) == IS_OBJECT)
        found = Z_OBJ_HT_P(holder)->read_property(Z_OBJ_P(holder), field_names[field], BP_VAR_IS,
                                                  NULL, &made);
    ZVAL_NULL(value);
    if (found && !Z_ISUNDEF_P(found))
        ZVAL_COPY_DEREF(value, found);
    if (found == &made)
        zval_ptr_dtor(&made);
}

static int look_up(void *object, int parent, int field, int64_t *count)
{
    zval holder = {0}, value = {0};
    if (parent == SLOTGATE_NO_FIELD) {
        read_field(object, field, &value);
    } else {
        read_field(object, parent, &holder);
        read_field(&holder, field, &value);
        zval_ptr_dtor(&holder);
    }
    int type = Z_TYPE(value);
    if (type == IS_LONG)
        *count = Z_LVAL(value);
    else if (type != IS_NULL)
        zval_ptr_dtor(&value);
    if (EG(exception) || (type != IS_LONG && type != IS_NULL))
        return SLOTGATE_LOOKUP_INVALID;
    return type == IS_LONG ? SLOTGATE_LOOKUP_FOUND : SLOTGATE_LOOKUP_ABSENT;
}

bool amounts_read_usage(const struct usage_arguments *given, bool partial, slotgate_usage *usage)
{
    if (!usage_is_given(given))
        return errors_throw_invalid(
            "the usage is missing: pass the provider's usage object, the tokens or a cost");
    clear_inline(usage, sizeof *usage);
    usage->input_tokens = given->input_tokens.value;
    usage->output_tokens = given->output_tokens.value;
    usage->cache_read_tokens = given->cache_read_tokens.value;
    usage->cache_write_tokens = given->cache_write_tokens.value;
    usage->reasoning_tokens = given->reasoning_tokens.value;
    usage->has_input = !given->input_tokens.is_null;
    usage->has_output = !given->output_tokens.is_null;
    if (given->object) {
        if (usage_has_counts(given))
            return errors_throw_invalid("give a usage object or the tokens, not both");
        int result = (partial ? slotgate_usage_read_partial
                              : slotgate_usage_read)(look_up, given->object, usage);
        if (EG(exception) || !errors_check(result))
            return false;
    }
    usage->has_cost = given->cost;
    return !given->cost || amounts_read_dollars(given->cost, &usage->cost_nanodollars);
}

/* What is finer than a nano-dollar is rounded to the nearest. */
bool amounts_read_dollars(const zend_string *text, uint64_t *nanodollars)
{
    static const char digits[] = "0123456789";
    const char *whole = ZSTR_VAL(text) + (ZSTR_VAL(text)[0] == '$');
    size_t whole_size = strspn(whole, digits);
    const char *fraction = whole + whole_size + (whole[whole_size] == '.');
    size_t fraction_size = strspn(fraction, digits);
    if (whole_size + fraction_size == 0 || whole_size > DOLLAR_DIGITS_MAX ||
        fraction + fraction_size != ZSTR_VAL(text) + ZSTR_LEN(text))
        return errors_throw_invalid("cost must be dollars as a decimal string such as \"0.0125\", "
                                    "below a billion");
    *nanodollars = 0;
    for (size_t i = 0; i < whole_size; i++)
        *nanodollars = *nanodollars * 10 + (whole[i] - '0');
    for (size_t i = 0; i < DOLLAR_DIGITS_MAX; i++)
        *nanodollars = *nanodollars * 10 + (i < fraction_size ? fraction[i] - '0' : 0);
    *nanodollars += fraction_size > DOLLAR_DIGITS_MAX && fraction[DOLLAR_DIGITS_MAX] >= '5';
    return true;
}

bool amounts_read_seconds(const char *name, double seconds, uint32_t *duration_ms)
{
    if (!(seconds >= 0 && seconds * 1e3 <= UINT32_MAX))
        return errors_throw_invalid("%s must be from 0 to %u seconds", name, UINT32_MAX / 1000);
    /* To the library 0 means the default, so no time above it may round to it. */
    *duration_ms = seconds > 0 ? (uint32_t)MAX(1, seconds * 1e3 + 0.5) : 0;
    return true;
}

/* Cents always and finer digits where there are any, as in the daemon's answers. */
void amounts_to_php(uint64_t amount, int unit, zval *value)
{
    if (unit != SLOTGATE_UNIT_NANODOLLARS) {
        ZVAL_LONG(value, (zend_long)amount);
        return;
    }
    unsigned fraction = amount % NANODOLLARS_PER_DOLLAR;
    int digits = DOLLAR_DIGITS_MAX;
    for (; digits > 2 && fraction % 10 == 0; digits--)
        fraction /= 10;
    ZVAL_STR(value, zend_strpprintf(0, "%" PRIu64 ".%0*u", amount / NANODOLLARS_PER_DOLLAR, digits,
                                    fraction));
}
