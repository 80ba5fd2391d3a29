//! RocksDB itself: its options, each with its reason, and access by column family.

use std::ops::RangeInclusive;
use std::path::Path;

use rocksdb::properties::TOTAL_SST_FILES_SIZE;
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB, DBCompressionType,
    DBRawIterator, FlushOptions, LogLevel, Options, ReadOptions, ReadTier, WriteBatch,
    WriteOptions,
};

use crate::Result;
use crate::format::Family;
use crate::format::tables::{self, Counters, Head};

const MIB: usize = 1 << 20;

pub(crate) struct Db {
    pub rocks: DB,
}

impl Db {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { rocks: DB::open_cf_descriptors(&database_options(), path, families(|_| {}))? })
    }

    pub fn open_read_only(path: &Path) -> Result<Self> {
        let (options, families) = (database_options(), families(|_| {}));
        Ok(Self { rocks: DB::open_cf_descriptors_read_only(&options, path, families, false)? })
    }

    /// Opens a database that is read once and thrown away, so merging its files would be wasted.
    pub fn open_scratch(path: &Path) -> Result<Self> {
        let families = families(|options| options.set_disable_auto_compactions(true));
        Ok(Self { rocks: DB::open_cf_descriptors(&database_options(), path, families)? })
    }

    /// Gives the database at `path` a new manifest, of whichever table files can be read.
    pub fn gather_files(path: &Path) -> Result<()> {
        Ok(DB::repair(&database_options(), path)?)
    }

    pub fn family(&self, family: Family) -> &ColumnFamily {
        self.rocks.cf_handle(family.name()).expect("every family is opened")
    }

    /// Writes `batch` to memory only, until the next flush.
    pub fn write_unlogged(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        Ok(self.rocks.write_opt(batch, &options)?)
    }

    /// Starts writing everything that is in memory to files.
    pub fn flush(&self, and_wait: bool) -> Result<()> {
        let mut options = FlushOptions::default();
        options.set_wait(and_wait);
        Ok(self.rocks.flush_cfs_opt(&Family::ALL.map(|family| self.family(family)), &options)?)
    }

    /// The head of the last batch that RocksDB would have after a crash.
    pub fn flushed_head(&self) -> Result<Option<Head>> {
        let mut options = ReadOptions::default();
        options.set_read_tier(ReadTier::Persisted);
        let head = self.rocks.get_pinned_opt(tables::encode_key::<Counters>(&()), &options)?;
        head.map(|head| tables::decode_value::<Counters>(&head)).transpose()
    }

    pub fn file_bytes(&self, family: Family) -> Result<u64> {
        let bytes = self.rocks.property_int_value_cf(self.family(family), TOTAL_SST_FILES_SIZE)?;
        Ok(bytes.unwrap_or_default())
    }

    /// An iterator that stands nowhere yet.
    pub fn cursor(&self, family: Family) -> DBRawIterator<'_> {
        self.rocks.raw_iterator_cf(self.family(family))
    }

    /// Reads every key and value of `family`. No key starts with two bytes of all ones.
    pub fn scan_all<Item, Read>(
        &self,
        family: Family,
        read: Read,
    ) -> impl Iterator<Item = Result<Item>> + use<'_, Item, Read>
    where
        Read: FnMut(&[u8], &[u8]) -> Result<Item>,
    {
        self.scan(family, vec![]..=vec![u8::MAX; 2], read)
    }

    /// Reads each key and value in `range` with `read`, in order.
    pub fn scan<Item, Read>(
        &self,
        family: Family,
        range: RangeInclusive<Vec<u8>>,
        mut read: Read,
    ) -> impl Iterator<Item = Result<Item>> + use<'_, Item, Read>
    where
        Read: FnMut(&[u8], &[u8]) -> Result<Item>,
    {
        let (first, mut end) = range.into_inner();
        end.push(0);
        // Without the bound RocksDB would step over every deleted key that follows the range.
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(end);
        let mut cursor = self.rocks.raw_iterator_cf_opt(self.family(family), options);
        let mut first = Some(first);
        let mut ended = false;
        std::iter::from_fn(move || {
            match first.take() {
                Some(first) => cursor.seek(first),
                None if ended => return None,
                None => cursor.next(),
            }
            ended = !cursor.valid();
            match cursor.item() {
                Some((key, value)) => Some(read(key, value)),
                None => cursor.status().err().map(|error| Err(error.into())),
            }
        })
    }
}

fn families(adjust: fn(&mut Options)) -> [ColumnFamilyDescriptor; Family::ALL.len()] {
    let cache = Cache::new_lru_cache(8 * MIB);
    Family::ALL.map(|family| {
        let mut options = family_options(family, &cache);
        adjust(&mut options);
        ColumnFamilyDescriptor::new(family.name(), options)
    })
}

fn database_options() -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    // The journal relies on RocksDB's files holding whole batches only.
    options.set_atomic_flush(true);
    // One thread does nearly all the writing, so coordinating several is wasted work.
    options.set_allow_concurrent_memtable_write(false);
    options.set_enable_write_thread_adaptive_yield(false);
    // Spreads a flush's writes out, so that no sync of the journal queues behind all of it.
    options.set_bytes_per_sync(MIB as u64);
    // Opening every file at start would make a large store slow to open and take descriptors from
    // connections.
    options.set_max_open_files(512);
    options.set_skip_stats_update_on_db_open(true);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(4);
    options.set_stats_dump_period_sec(0);
    options
}

fn family_options(family: Family, cache: &Cache) -> Options {
    let mut options = Options::default();
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(cache);
    // The bodies are in the journal, and the rest is small.
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(8 * MIB);
    // Lets writing go on through a flush that the disk is slow to take.
    options.set_max_write_buffer_number(3);
    // Each flush brings a small file that overlaps much of the first level, so that level is kept
    // small enough to rewrite often.
    options.set_max_bytes_for_level_base(8 * MIB as u64);
    options.set_target_file_size_base(4 * MIB as u64);
    options.set_level_zero_file_num_compaction_trigger(8);
    match family {
        Family::Tables => {
            // Most look-ups are for keys that are absent: a dead letter, an earlier attempt.
            blocks.set_bloom_filter(10.0, false);
            // Rows change all over the key space, so every merge rewrites the whole first level.
            options.set_max_bytes_for_level_base(64 * MIB as u64);
            // Timers and deadlines are put and then deleted, and their tombstones slow every seek.
            // Only a file that is nearly all tombstones is worth a merge of its own.
            options.add_compact_on_deletion_collector_factory(100_000, 90_000, 0.9);
        }
        Family::Log | Family::Queues | Family::History | Family::Index | Family::Kept => {}
    }
    options.set_block_based_table_factory(&blocks);
    options
}
