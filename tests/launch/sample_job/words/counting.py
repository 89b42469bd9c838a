import sparkflow as sf

counts = sf.MutableHashTable(str, int, 0, merge="sum")


def count(text):
    from words.splitting import split  # so the executors need --py-files too

    counts.accumulate(split(text), 1)
