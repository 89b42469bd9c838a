import sparkflow as sf


def doubled(number):
    return 2 * number


def total_of(frame):
    total = sf.Variable(0, merge="sum", name="total")
    return sf.reduce(total, sf.map_rows(lambda id: total.assign_add(doubled(id)), frame))
