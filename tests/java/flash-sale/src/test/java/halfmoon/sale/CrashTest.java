package halfmoon.sale;

import org.junit.jupiter.api.Test;

/** The same sale, with {@code kill -9} while sends, verdicts, checks and retries are in flight. */
class CrashTest {
  /** A check is counted on disk first, so a crash can lose those in flight but never add one. */
  private static final int FEWEST_CHECKS = 13;

  @Test
  void theAuditIsTheSameWhenTheBrokerIsKilledInTheMiddle() throws Exception {
    try (Sale sale = new Sale(2000)) {
      sale.holdTheUnshippableOrder();
      sale.serveBuyers(0, 1000);
      sale.awaitChecksAndRetriesUnderWay();
      sale.serveBuyers(
          1000,
          3000,
          buyer -> {
            if (buyer == 1500) {
              sale.broker.kill();
              sale.awaitBuyerTurnedAway();
              sale.broker.restart();
              sale.releaseTheUnshippableOrder();
            }
          });
      sale.awaitTheEnd(FEWEST_CHECKS);

      sale.assertSoldOut();
      sale.assertChecks(FEWEST_CHECKS);
      sale.assertRetriesCarriedOn();
      sale.replayTheDeadLetter();
      sale.audit();
    }
  }
}
