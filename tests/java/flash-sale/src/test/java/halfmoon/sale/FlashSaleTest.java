package halfmoon.sale;

import org.junit.jupiter.api.Test;

/** Three thousand buyers, two thousand items, and every kind of bad {@link Luck}. */
class FlashSaleTest {
  @Test
  void eachCommittedSaleIsPublishedExactlyOnce() throws Exception {
    run(3000, 2000);
  }

  static void run(int buyers, int stock) throws Exception {
    try (Sale sale = new Sale(stock)) {
      sale.serveBuyers(0, buyers);
      sale.awaitTheEnd(15);

      sale.assertSoldOut();
      sale.assertChecks(15);
      sale.assertExactDeliveries();
      sale.replayTheDeadLetter();
      sale.audit();
    }
  }
}
